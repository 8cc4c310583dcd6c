//go:build !unix

package carrier

import (
	"errors"
	"net"
)

// Windows grants buffers of any size, so there is nothing to warn about.
func bufferSizes(*net.UDPConn) (receive, send int, err error) { return 0, 0, errors.ErrUnsupported }

func bufferFix() string { return "" }
