package pump

import (
	"errors"
	"net"
	"syscall"
)

// Stream is a connection that can say all that the rule for endings asks: a TCP
// socket, or a stream of the tunnel. Its errors are those of a TCP socket:
// ECONNRESET for a reset, and EPIPE for a write after the other end has closed.
type Stream interface {
	net.Conn
	// CloseWrite ends this direction after the bytes already written.
	CloseWrite() error
	// SetLinger with zero makes Close reset the stream.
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

// Queues holds the bytes that wait below a [Stream].
type Queues struct {
	// Unread have arrived, and Read has yet to return them.
	Unread int
	// Unacked were written, and the other end has yet to acknowledge them.
	// Unsent is the part of those for which it has had no room.
	Unacked, Unsent int
}

// Wrap returns conn as a [Stream]. A TCP socket then keeps to the engine's
// budget and its Unresponsive timeout, until the stream is closed.
func (e *Portable) Wrap(conn net.Conn) Stream {
	switch conn := conn.(type) {
	case Stream:
		return conn
	case *net.TCPConn:
		return newTCPStream(conn, e)
	default:
		return plainStream{conn}
	}
}

// plainStream offers as much of a [Stream] as an embedder's connection has.
type plainStream struct{ net.Conn }

func (s plainStream) CloseWrite() error {
	if conn, ok := s.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (s plainStream) SetLinger(seconds int) error {
	if conn, ok := s.Conn.(interface{ SetLinger(int) error }); ok {
		return conn.SetLinger(seconds)
	}
	return errors.ErrUnsupported
}

func (plainStream) Err() error      { return nil }
func (plainStream) WaitRead() error { return errors.ErrUnsupported }
func (plainStream) Queues() Queues  { return Queues{} }

type tcpConn interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
	SetLinger(seconds int) error
}

// Socket is the [Stream] of a TCP socket, which can go to another process.
type Socket interface {
	Stream
	syscall.Conn
}

// socketStream is the part of a TCP [Stream] that every system has.
type socketStream struct {
	// The socket's ReadFrom and WriteTo stay hidden, as they would bypass the budget.
	tcpConn
	raw syscall.RawConn
}

func newSocketStream(conn *net.TCPConn) socketStream {
	raw, _ := conn.SyscallConn() // It fails only for a conn that was never open.
	return socketStream{conn, raw}
}

// control does nothing on a closed socket, which the next read or write reports.
func (s socketStream) control(use func(fd uintptr)) { _ = s.raw.Control(use) }

func (s socketStream) Err() (err error) {
	s.control(func(fd uintptr) { err = socketError(fd) })
	return err
}

func (s socketStream) Queues() (q Queues) {
	s.control(func(fd uintptr) { q = socketQueues(fd) })
	return q
}
