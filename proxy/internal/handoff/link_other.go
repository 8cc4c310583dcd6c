//go:build !linux

package handoff

import "net"

// Over returns nil: only the engine for Linux can move its connections.
func Over(*net.UnixConn) Link { return nil }
