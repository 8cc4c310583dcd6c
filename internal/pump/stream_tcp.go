package pump

import (
	"net"
	"syscall"
)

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
