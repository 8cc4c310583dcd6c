//go:build !linux

package fdstream

import "net"

// Over returns nil: descriptors move between processes only on Linux.
func Over(*net.UnixConn) Stream { return nil }
