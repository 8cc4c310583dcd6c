package pump

import (
	"errors"
	"net"
	"syscall"
)

// Conn is a connection that can say all that the rule for endings asks: a TCP
// socket, or a link of the tunnel. Its errors are those of a TCP socket:
// ECONNRESET for a reset, and EPIPE for a write after the other end has closed.
type Conn interface {
	net.Conn
	// CloseWrite ends this direction after the bytes already written.
	CloseWrite() error
	// SetLinger with zero makes Close reset the connection.
	SetLinger(seconds int) error
	// Err reports a failure without reading.
	Err() error
	// WaitRead blocks until a Read is unlikely to, so that the caller needs no
	// buffer meanwhile. It returns [errors.ErrUnsupported] if it cannot tell.
	WaitRead() error
	// Queues counts the bytes that closing could lose. It gives zero for any
	// that it cannot tell, and for those that are delivered even after Close.
	Queues() Queues
}

// Queues holds the bytes that wait below a [Conn].
type Queues struct {
	// Unread have arrived, and Read has yet to return them.
	Unread int
	// Unacked were written, and the other end has yet to acknowledge them.
	// Unsent is the part of those for which it has had no room.
	Unacked, Unsent int
	// Taken counts all that Read has ever taken out of Unread, even if it has yet to return.
	Taken int64
}

// Wrap returns conn as a [Conn]. A TCP socket then keeps to the engine's
// budget and its Unresponsive timeout, until it is closed.
func (e *Portable) Wrap(conn net.Conn) Conn {
	switch conn := conn.(type) {
	case Conn:
		return conn
	case *net.TCPConn:
		return newTCPConn(conn, e)
	default:
		return plainConn{conn}
	}
}

// plainConn offers as much of a [Conn] as an embedder's connection has.
type plainConn struct{ net.Conn }

func (s plainConn) CloseWrite() error {
	if conn, ok := s.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (s plainConn) SetLinger(seconds int) error {
	if conn, ok := s.Conn.(interface{ SetLinger(int) error }); ok {
		return conn.SetLinger(seconds)
	}
	return errors.ErrUnsupported
}

func (plainConn) Err() error      { return nil }
func (plainConn) WaitRead() error { return errors.ErrUnsupported }
func (plainConn) Queues() Queues  { return Queues{} }

type netSocket interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
	SetLinger(seconds int) error
}

// Socket is the [Conn] of a TCP socket, which can go to another process.
type Socket interface {
	Conn
	syscall.Conn
}

// socketConn is the part of a TCP [Conn] that every system has.
type socketConn struct {
	// The socket's ReadFrom and WriteTo stay hidden, as they would bypass the budget.
	netSocket
	raw syscall.RawConn
}

func newSocketConn(conn *net.TCPConn) socketConn {
	raw, _ := conn.SyscallConn() // It fails only for a conn that was never open.
	return socketConn{conn, raw}
}

// control does nothing on a closed socket, which the next read or write reports.
func (s socketConn) control(use func(fd uintptr)) { _ = s.raw.Control(use) }

func (s socketConn) Err() (err error) {
	s.control(func(fd uintptr) { err = socketError(fd) })
	return err
}

func (s socketConn) Queues() (q Queues) {
	s.control(func(fd uintptr) { q = socketQueues(fd) })
	return q
}
