package pump

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxAcceptBurst keeps a storm of arrivals from holding up open connections.
const maxAcceptBurst = 16

// tunedListener is a listening socket that every loop of the engine watches.
type tunedListener struct {
	engine   *tuned
	acceptor Acceptor
	tag      int32
	// untuned counts the sockets that were queued before the listener had the
	// options that later ones inherit.
	untuned atomic.Int64
	opened  atomic.Bool

	mu sync.RWMutex
	fd int // negative once closed
}

func (e *tuned) Listen(listener net.Listener, acceptor Acceptor) (Listener, error) {
	// Closing the original takes it out of Go's poller, which every arrival would wake.
	defer listener.Close()
	socket, ok := listener.(syscall.Conn)
	if !ok {
		return nil, fmt.Errorf("the listener on %s is a %T, not a socket", listener.Addr(), listener)
	}
	fd, err := duplicateSocket(socket)
	if err != nil {
		return nil, err
	}
	ln := &tunedListener{engine: e, acceptor: acceptor, tag: e.lastListenerID.Add(1), fd: fd}
	tuneSocket(fd, DefaultUnresponsive)          // A socket's first inspection gives it any other timeout.
	ln.untuned.Store(int64(tcpInfo(fd).Unacked)) // For a listener, the length of its queue.
	e.listeners.Store(ln.tag, ln)
	for _, l := range e.loops {
		if err := ln.watch(l); err != nil {
			ln.Close()
			return nil, err
		}
	}
	return ln, nil
}

func duplicateSocket(socket syscall.Conn) (fd int, err error) {
	closed := Control(socket, func(original int) { fd, err = duplicate(original) })
	return fd, cmp.Or(closed, err)
}

func (ln *tunedListener) watch(l *loop) error {
	ln.mu.RLock()
	defer ln.mu.RUnlock()
	if ln.fd < 0 {
		return nil
	}
	// A child process shares the blocking mode, and starting one can change it.
	if err := unix.SetNonblock(ln.fd, true); err != nil {
		return os.NewSyscallError("fcntl", err)
	}
	return l.poller.add(ln.fd, unix.EPOLLIN|unix.EPOLLEXCLUSIVE, listenerToken, ln.tag)
}

func (ln *tunedListener) Open() { ln.opened.Store(true) }

func (ln *tunedListener) File() (*os.File, error) {
	ln.mu.RLock()
	defer ln.mu.RUnlock()
	fd, err := duplicate(ln.fd)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "listener"), nil
}

func (ln *tunedListener) Close() error {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	if ln.fd < 0 {
		return nil
	}
	ln.engine.listeners.Delete(ln.tag)
	for _, l := range ln.engine.loops {
		l.poller.remove(ln.fd)
	}
	closeFD(ln.fd)
	ln.fd = -1
	return nil
}

// acceptFrom takes one socket on a quiet loop, where asking again would most
// likely be in vain, and more as the loop's rounds grow longer.
func (l *loop) acceptFrom(tag int32, roundLength int) {
	found, ok := l.engine.listeners.Load(tag)
	if !ok {
		return
	}
	ln := found.(*tunedListener)
	for range min(1+roundLength/4, maxAcceptBurst) {
		if !ln.acceptOne(l) {
			return
		}
	}
}

func (ln *tunedListener) acceptOne(l *loop) (more bool) {
	ln.mu.RLock()
	defer ln.mu.RUnlock()
	if ln.fd < 0 {
		return false
	}
	if !ln.opened.Load() {
		l.rest(ln)
		return false
	}
	fd, peer, errno := accept(ln.fd)
	switch errno {
	case 0:
	case unix.EAGAIN:
		return false
	case unix.ECONNABORTED, unix.EINTR, unix.EPROTO:
		return true // That one client is gone; the next may be fine.
	default:
		l.rest(ln)
		ln.acceptor.AcceptFailed(os.NewSyscallError("accept", errno))
		return false
	}
	if ln.untuned.Load() > 0 {
		ln.untuned.Add(-1)
		tuneSocket(fd, l.timeouts.Unresponsive)
	}
	target := l.engine.choose(l)
	target.load.Add(1)
	if target == l {
		l.beginPair(fd, peer, ln.acceptor)
	} else {
		target.postSocket(fd, peer, ln.acceptor)
	}
	return true
}

func (e *tuned) Serve(conn *net.TCPConn, acceptor Acceptor) error {
	defer conn.Close()
	fd, err := duplicateSocket(conn)
	if err != nil {
		return err
	}
	tuneSocket(fd, DefaultUnresponsive)
	target := e.choose(e.loops[0])
	target.load.Add(1)
	target.postSocket(fd, AddrPort(conn.RemoteAddr()), acceptor)
	return nil
}

func (l *loop) postSocket(fd int, peer netip.AddrPort, acceptor Acceptor) {
	if !l.post(func() { l.beginPair(fd, peer, acceptor) }) {
		closeFD(fd)
	}
}

func (l *loop) beginPair(fd int, peer netip.AddrPort, acceptor Acceptor) {
	if l.stopping {
		closeFD(fd)
		return
	}
	p := l.newPair()
	if err := p.attach(Peer, fd); err != nil {
		p.release()
		acceptor.AcceptFailed(err)
		return
	}
	p.owner = acceptor.Accepted(p, peer)
}

// rest leaves a client queued for a while. Watching on would spin.
func (l *loop) rest(ln *tunedListener) {
	l.poller.remove(ln.fd)
	l.restAgain(ln)
}

func (l *loop) restAgain(ln *tunedListener) {
	l.resting = append(l.resting, ln)
	l.restUntil = l.now + acceptRest
}

func (l *loop) resumeAccepting() {
	rested := l.resting
	l.resting, l.restUntil = nil, 0
	for _, ln := range rested {
		if ln.watch(l) != nil {
			l.restAgain(ln)
		}
	}
}
