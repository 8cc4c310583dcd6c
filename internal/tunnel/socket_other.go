//go:build !unix

package tunnel

import (
	"errors"
	"net"
	"syscall"
)

// Windows grants buffers of any size, so there is nothing to warn about.
func bufferSizes(*net.UDPConn) (receive, send int, err error) { return 0, 0, errors.ErrUnsupported }

func bufferFix() string { return "" }

// pendingError cannot look ahead here: a reset is noticed by the next read.
func pendingError(syscall.Conn) error { return nil }
