//go:build !linux

package tunnelrows

import "io"

func openTUN() (io.ReadWriteCloser, error) { return nil, errNoTUN }
