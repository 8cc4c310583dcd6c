package direct

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// socket makes raw system calls, which is safe because they never block. An
// ordinary call wakes the runtime's monitor thread whenever the process was
// idle, and between two small messages it always is.
type socket struct {
	raw     syscall.RawConn
	in, out transfer
	peek    func(fd uintptr) bool
	peeked  [1]byte
	woken   bool
	// streak counts the reads since the socket last ran dry.
	streak uint
}

// longStreak is the number of reads after which a reader counts as busy.
const longStreak = 16

// transfer holds the arguments and results of one direction's callback, which
// as a closure would cost an allocation on every call.
type transfer struct {
	sync.Mutex
	attempt func(fd uintptr) bool
	buffer  []byte
	done    int
	errno   syscall.Errno
}

// New returns the data path of conn.
func New(conn net.Conn) Socket {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return plain{conn}
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return plain{conn}
	}
	s := &socket{raw: raw}
	s.in.attempt, s.out.attempt, s.peek = s.tryRead, s.tryWrite, s.tryPeek
	return s
}

func call(trap, fd uintptr, buffer []byte, flags uintptr) (int, syscall.Errno) {
	for {
		n, _, errno := unix.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&buffer[0])), uintptr(len(buffer)), flags, 0, 0)
		switch errno {
		case 0:
			return int(n), 0
		case unix.EINTR:
		default:
			return 0, errno
		}
	}
}

func (s *socket) WaitRead() error {
	s.in.Lock()
	defer s.in.Unlock()
	s.woken, s.in.errno = false, 0
	return s.in.result("read", s.raw.Read(s.peek))
}

func (s *socket) tryPeek(fd uintptr) bool {
	if s.woken {
		s.in.errno = 0 // A false alarm is rare, and cheaper than a second look each time.
		return true
	}
	s.woken = true
	// The kernel reports a reset only once, so the error must go to the caller.
	_, s.in.errno = call(unix.SYS_RECVFROM, fd, s.peeked[:], unix.MSG_PEEK)
	return s.hadInput()
}

func (s *socket) hadInput() bool {
	if s.in.errno == unix.EAGAIN {
		s.streak = 0
	}
	return s.in.errno != unix.EAGAIN
}

func (s *socket) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	s.in.Lock()
	defer s.in.Unlock()
	s.in.buffer, s.in.done = p, 0
	err := s.in.result("read", s.raw.Read(s.in.attempt))
	if err == nil && s.in.done == 0 {
		err = io.EOF
	}
	return s.in.done, err
}

func (s *socket) tryRead(fd uintptr) bool {
	if s.streak++; s.streak%longStreak == 0 {
		// Only the monitor can preempt a reader that never waits, and poll the
		// other sockets meanwhile. Any ordinary call wakes it.
		_, _, _ = unix.Syscall(unix.SYS_GETPID, 0, 0, 0)
	}
	s.in.done, s.in.errno = call(unix.SYS_RECVFROM, fd, s.in.buffer, 0)
	return s.hadInput()
}

func (s *socket) Write(p []byte) (int, error) {
	s.out.Lock()
	defer s.out.Unlock()
	s.out.buffer, s.out.done, s.out.errno = p, 0, 0
	err := s.out.result("write", s.raw.Write(s.out.attempt))
	return s.out.done, err
}

func (s *socket) tryWrite(fd uintptr) bool {
	for t := &s.out; t.done < len(t.buffer); {
		var n int
		if n, t.errno = call(unix.SYS_SENDTO, fd, t.buffer[t.done:], unix.MSG_NOSIGNAL); t.errno != 0 {
			return t.errno != unix.EAGAIN
		}
		t.done += n
	}
	return true
}

func (s *socket) Undelivered() (n int) {
	// A socket that cannot be asked will deliver nothing more.
	_ = s.raw.Control(func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
	return n
}

// result lets go of the caller's buffer, and gives the error that package net would.
func (t *transfer) result(op string, pollErr error) error {
	t.buffer = nil
	if pollErr == nil && t.errno != 0 {
		return &net.OpError{Op: op, Net: "tcp", Err: os.NewSyscallError(op, t.errno)}
	}
	return pollErr
}
