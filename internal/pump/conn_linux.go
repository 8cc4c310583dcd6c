package pump

import (
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// tcpConn makes raw system calls, which is safe because they never block. An
// ordinary call wakes the runtime's monitor thread whenever the process was
// idle, and between two small messages it always is.
type tcpConn struct {
	socketConn
	engine *Portable
	// dead says that the other end has stopped answering.
	dead atomic.Bool
	// scheduled says that an inspection is on its way.
	scheduled atomic.Bool
	batch     atomic.Pointer[connBatch]

	in, out transfer
	// These three belong to whoever holds in.
	look   func(fd uintptr) bool
	waited bool
	// streak counts the reads since the socket last ran dry.
	streak uint

	// mu comes after in and out.
	mu        sync.Mutex
	upkeep    *upkeep
	timer     *time.Timer
	inspectAt instant
	closed    bool
	taken     int64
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
	// unreviewed counts the bytes since the direction's buffer was reviewed.
	unreviewed int
}

func newTCPConn(conn *net.TCPConn, engine *Portable) Conn {
	s := &tcpConn{socketConn: newSocketConn(conn), engine: engine}
	s.in.attempt, s.out.attempt, s.look = s.tryRead, s.tryWrite, s.tryLook
	s.control(func(fd uintptr) { tuneSocket(int(fd), engine.timeouts.Load().Unresponsive) })
	return s
}

func (s *tcpConn) WaitRead() error {
	s.in.Lock()
	defer s.in.Unlock()
	s.waited = false
	return s.raw.Read(s.look)
}

func (s *tcpConn) tryLook(fd uintptr) bool {
	// A false alarm is rare, and cheaper than a second look each time.
	if s.waited || isReady(int(fd), unix.POLLIN) {
		return true
	}
	s.waited, s.streak = true, 0
	return false
}

// HungUp reports whether the other end is known to have closed, without reading.
func HungUp(conn Conn) (gone bool) {
	control(conn, func(fd int) { gone = isReady(fd, unix.POLLRDHUP) })
	return gone
}

func (s *tcpConn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	s.in.Lock()
	defer s.in.Unlock()
	s.in.buffer, s.in.done = p, 0
	err := s.result(&s.in, "read", s.raw.Read(s.in.attempt))
	if err == nil && s.in.done == 0 {
		err = io.EOF
	}
	return s.in.done, err
}

func (s *tcpConn) tryRead(fd uintptr) bool {
	s.streak++
	if s.streak%longStreak == 0 {
		wakeMonitor()
	}
	s.mu.Lock()
	n, errno := receive(int(fd), s.in.buffer, 0)
	s.taken += int64(max(n, 0))
	s.mu.Unlock()
	s.in.errno = errno
	switch {
	case errno == unix.EAGAIN:
		s.streak = 0
		return false
	case errno != 0:
	case n > 0:
		s.in.done = n
		s.review(int(fd), &s.in, n)
		if b := s.batch.Load(); b != nil {
			b.observe(s, n)
		}
	case s.dead.Load():
		s.in.errno = unix.ETIMEDOUT
	}
	return true
}

func (s *tcpConn) Queues() Queues {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.socketConn.Queues()
	q.Taken = s.taken
	return q
}

func (s *tcpConn) Write(p []byte) (int, error) {
	s.out.Lock()
	defer s.out.Unlock()
	s.out.buffer, s.out.done, s.out.errno = p, 0, 0
	err := s.result(&s.out, "write", s.raw.Write(s.out.attempt))
	return s.out.done, err
}

func (s *tcpConn) tryWrite(fd uintptr) bool {
	s.review(int(fd), &s.out, len(s.out.buffer)-s.out.done)
	defer s.inspectSoon()
	for t := &s.out; t.done < len(t.buffer); {
		var n int
		n, t.errno = send(int(fd), t.buffer[t.done:], 0)
		if t.errno != 0 {
			return t.errno != unix.EAGAIN
		}
		t.done += n
	}
	return true
}

// result lets go of the caller's buffer, and gives the error that package net would.
func (s *tcpConn) result(t *transfer, op string, pollErr error) error {
	t.buffer = nil
	if pollErr != nil || t.errno == 0 {
		return pollErr
	}
	if s.dead.Load() {
		t.errno = unix.ETIMEDOUT
	}
	return &net.OpError{Op: op, Net: "tcp", Err: os.NewSyscallError(op, t.errno)}
}

// review follows a read of n bytes, or comes before a write of that many.
func (s *tcpConn) review(fd int, t *transfer, n int) {
	t.unreviewed += n
	if t.unreviewed < smallMove {
		return
	}
	t.unreviewed = 0
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	u, now := s.upkeepOf(fd), clock()
	if t == &s.in {
		u.receive.noteTraffic(n, now)
		u.reviewReceive(fd, now)
	} else {
		u.send.noteTraffic(n, now)
		u.reviewSend(fd, 0, max(n, smallMove), now)
	}
	if u.leased() {
		s.schedule(true)
	}
}

// upkeepOf needs mu.
func (s *tcpConn) upkeepOf(fd int) *upkeep {
	if s.upkeep == nil {
		s.upkeep = newUpkeep(fd, s.engine.memory)
	}
	return s.upkeep
}

func (s *tcpConn) inspectSoon() {
	if !s.scheduled.Load() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.schedule(false)
	}
}

// schedule needs mu.
func (s *tcpConn) schedule(busy bool) {
	now := clock()
	at := nextInspection(busy, s.engine.timeouts.Load().Unresponsive, now)
	wasScheduled := s.scheduled.Swap(true)
	if s.closed || wasScheduled && s.inspectAt <= at {
		return
	}
	s.inspectAt = at
	if s.timer == nil {
		s.timer = time.AfterFunc(at-now, func() { s.control(s.inspect) })
	} else {
		s.timer.Reset(at - now)
	}
}

func (s *tcpConn) inspect(descriptor uintptr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scheduled.Store(false) // First, so that a write which the inspection misses asks for another.
	fd, unresponsive := int(descriptor), s.engine.timeouts.Load().Unresponsive
	unsent := backedUp(fd, unresponsive)
	switch {
	case s.closed || !unsent && s.upkeep == nil:
	case s.upkeepOf(fd).inspect(fd, 0, unsent, unresponsive, clock()):
		s.dead.Store(true)
		resetOnClose(fd)
		shutdown(fd, unix.SHUT_RDWR) // That wakes the reader and the writer.
	case unsent || s.upkeep.leased():
		s.schedule(true)
	}
}

func (s *tcpConn) CloseWrite() error {
	defer s.inspectSoon()
	return s.netSocket.CloseWrite()
}

func (s *tcpConn) Close() error {
	s.mu.Lock()
	s.closed = true
	if s.timer != nil {
		s.timer.Stop()
	}
	if s.upkeep != nil {
		s.upkeep.release()
	}
	s.mu.Unlock()
	return s.netSocket.Close()
}
