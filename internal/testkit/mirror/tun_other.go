//go:build !linux

package mirror

import (
	"io"
	"net/netip"
)

func openTUN(_, _ netip.Addr, _ int) (io.ReadWriteCloser, error) { return nil, ErrNoTUN }
