//go:build !linux

package pump

import (
	"errors"
	"net"
)

// newTCPConn leaves the socket's buffers to the system, which keeps them small.
func newTCPConn(conn *net.TCPConn, engine *Portable) Conn {
	s, unresponsive := newSocketConn(conn), engine.timeouts.Load().Unresponsive
	_ = conn.SetKeepAliveConfig(keepAlive(unresponsive)) // The next read reports a dead socket.
	s.control(func(fd uintptr) { setUserTimeout(fd, unresponsive) })
	return s
}

func (socketConn) WaitRead() error { return errors.ErrUnsupported }

// HungUp reports whether the other end is known to have closed, without reading.
func HungUp(conn Conn) bool { return conn.Err() != nil }

// Batch does nothing, as it needs Linux's low-water marks.
func Batch(_, _ Conn) {}

// shortenSegments has nothing to gain where socket buffers are not governed.
func shortenSegments(uintptr) {}
