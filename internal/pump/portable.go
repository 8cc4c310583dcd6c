package pump

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/resource"
)

// Portable is the engine that runs anywhere and over any [net.Conn], at the
// cost of two goroutines and two buffers for each pair.
type Portable struct {
	timeouts  atomic.Pointer[Timeouts]
	memory    *resource.Budget
	lingering atomic.Int32
	// tasks counts those given to [Pair.Do] that have yet to run.
	tasks   atomic.Int32
	started chan struct{}
	stopped chan struct{}
	running sync.WaitGroup

	mu    sync.Mutex
	pairs map[*portablePair]struct{} // nil once closed
}

// NewPortable returns an engine that waits for Start.
func NewPortable(memory *resource.Budget) *Portable {
	e := &Portable{
		memory:  memory,
		started: make(chan struct{}),
		stopped: make(chan struct{}),
		pairs:   map[*portablePair]struct{}{},
	}
	e.timeouts.Store(&initialTimeouts)
	return e
}

// Start implements [Engine].
func (e *Portable) Start() { close(e.started) }

// Ping implements [Engine]. Its pairs share only one lock on which all could stick.
func (e *Portable) Ping(ctx context.Context) error {
	for !e.mu.TryLock() {
		if !resource.Sleep(ctx, time.Millisecond) {
			return context.Cause(ctx)
		}
	}
	e.mu.Unlock()
	return nil
}

// SetTimeouts implements [Engine].
func (e *Portable) SetTimeouts(timeouts Timeouts) {
	if *e.timeouts.Swap(&timeouts) == timeouts {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for p := range e.pairs {
		p.Do(p.arm)
	}
}

// Serve makes a pair of a connection that was accepted elsewhere.
func (e *Portable) Serve(conn net.Conn, own func(Pair, netip.AddrPort) Owner) {
	e.serve(conn, func(p *portablePair) Owner { return own(p, AddrPort(conn.RemoteAddr())) })
}

// serve returns nil, having closed conn, if the engine has closed.
func (e *Portable) serve(conn net.Conn, own func(*portablePair) Owner) *portablePair {
	p := &portablePair{engine: e, settled: make(chan struct{})}
	p.conns[Peer] = e.Wrap(conn)
	p.mu.Lock()
	defer p.mu.Unlock()

	e.mu.Lock()
	open := e.pairs != nil
	if open {
		e.pairs[p] = struct{}{}
		e.running.Add(1)
	}
	e.mu.Unlock()
	if !open {
		p.conns[Peer].Close()
		return nil
	}
	p.owner = own(p)
	go func() {
		defer e.running.Done()
		p.servePeer()
	}()
	return p
}

func (e *Portable) forget(p *portablePair) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.pairs, p)
}

// Close implements [Engine].
func (e *Portable) Close() {
	close(e.stopped)
	e.mu.Lock()
	pairs := e.pairs
	e.pairs = nil
	e.mu.Unlock()
	for p := range pairs {
		p.leave()
	}
	e.running.Wait()
}

// Listen implements [Engine].
func (e *Portable) Listen(listener net.Listener, acceptor Acceptor) (Listener, error) {
	accepting := new(sync.Mutex)
	return portableListener{listener, accepting, sync.OnceFunc(func() {
		e.running.Go(func() {
			select {
			case <-e.started:
				accepting.Lock()
				defer accepting.Unlock()
				e.accept(listener, acceptor)
			case <-e.stopped:
			}
		})
	})}, nil
}

func (e *Portable) accept(listener net.Listener, acceptor Acceptor) {
	for {
		// Clients that are shed close on other goroutines, and a flood must not outrun them.
		if e.tasks.Load()+e.lingering.Load() > maxLingering {
			time.Sleep(time.Millisecond)
		}
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			acceptor.AcceptFailed(err)
			time.Sleep(acceptRest)
		default:
			e.Serve(conn, acceptor.Accepted)
		}
	}
}

type portableListener struct {
	net.Listener
	accepting *sync.Mutex
	open      func()
}

// Close returns once the acceptor has heard of every socket that was accepted.
func (l portableListener) Close() error {
	err := l.Listener.Close()
	l.accepting.Lock()
	defer l.accepting.Unlock()
	return err
}

func (l portableListener) Open() { l.open() }

func (l portableListener) File() (*os.File, error) {
	if tcp, ok := l.Listener.(*net.TCPListener); ok {
		return tcp.File()
	}
	return nil, errors.ErrUnsupported
}
