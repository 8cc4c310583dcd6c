//go:build !linux

package mirror

import "io"

func openTUN(int) (io.ReadWriteCloser, error) { return nil, ErrNoTUN }
