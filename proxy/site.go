package proxy

import (
	"context"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/activity"
	"github.com/meshgate/meshgate/internal/pump"
)

// This file is for the site end of the tunnel. A site is a server with an opaque
// listener and one route, "*", whose handler has a [Way] in place of a backend.
// The server admits, counts, samples and drains its peers like any others. The
// handler moves them in an upgrade, since only it can write a link down.

// Way is how a handler's connection reaches the far side. Its methods are called
// under the connection's lock, so they must not call the server.
type Way interface {
	// Describe adds what only the way knows.
	Describe(ConnInfo) ConnInfo
	// Backlog counts the bytes that wait in it, in both directions.
	Backlog() int
}

// ErrWayLost is the [CloseError.Err] of a connection whose [Way] was given up.
var ErrWayLost = errors.New("the way to the far side was lost")

// Socket returns the peer's own socket, on which nothing is counted, and what the
// server has read from it. [Conn.Read] no longer returns those bytes.
func (c *Conn) Socket() (socket pump.Socket, opening []byte) {
	socket, _ = c.socket.(pump.Socket) // A listener gives nothing else.
	opening, c.unread = c.unread, nil
	return socket, opening
}

// Hold shows a peer that asked for name as held, until release is called.
func (c *Conn) Hold(name string) (release func()) {
	owner := c.owner
	owner.mu.Lock()
	defer owner.mu.Unlock()
	owner.stage, owner.sni = stageHeld, name[:min(len(name), maxSNILength)]
	owner.counters.Held.Add(1)
	return func() { owner.counters.Held.Add(-1) }
}

// Open says that the peer has a way, which has been given sent bytes already.
func (c *Conn) Open(way Way, sent int) {
	owner := c.owner
	owner.tally[pump.Peer].Add(uint64(sent))
	owner.counters.Bytes[pump.Peer].Add(uint64(sent))
	owner.mu.Lock()
	owner.extra.way = way
	owner.mu.Unlock()
	owner.setOpen(owner.backendLocal)
}

// Join sends far the early bytes, and forwards between it and near, which is c or
// wraps it. It closes both, and returns the reason for the end: a [*CloseError],
// or ctx's cause.
func (c *Conn) Join(ctx context.Context, near, far pump.Conn, early []byte) error {
	c.setBackend(far)
	counted := new(c.owner.counted(far, pump.Peer, c.lastWrite))
	outcome := c.owner.server.portable.Join(ctx, near, counted, early, c.owner.HungUp)
	c.owner.noteDropped(outcome.Dropped)
	if outcome.Ending == 0 {
		return context.Cause(ctx)
	}
	return endedBy(outcome.Ending, outcome.Detail)
}

// SaveMeter returns what the meter has learned of the link, for [Server.Adopt].
func (c *Conn) SaveMeter() activity.Saved {
	c.owner.mu.Lock()
	defer c.owner.mu.Unlock()
	return c.owner.meter.Save(c.owner.Moved(), c.owner.updates())
}

// Moved says that another process has the connection. The server forgets it at
// once, and records no end when the handler returns.
func (c *Conn) Moved() {
	c.moved.Store(true)
	c.owner.server.unregister(c.owner)
}

// Adopt takes in a connection that had this description in another process, before
// [Server.Start]. Limits do not apply: it is already in. Prepare returns what is to
// serve it, as a [Handler] would.
func (s *Server) Adopt(socket net.Conn, was ConnInfo, meter activity.Saved, prepare func(*Conn) func(context.Context) error) {
	c := s.newConnection(nil, was.ID, was.Peer, time.Now().Add(-time.Since(was.Started)))
	c.sni, c.handled, c.admitted, c.stage = was.SNI, true, true, stageDialing
	c.bind(s.table.Load().fallback)
	storeTally(&c.tally, [2]uint64{was.BytesToBackend, was.BytesToPeer})
	c.meter = activity.Resume(c.Moved(), was.Activity, meter)
	ctx, cancel := context.WithCancelCause(s.ctx)
	conn := &Conn{countedConn: c.counted(socket, pump.Backend, new(atomic.Int64))}
	conn.lastWrite.Store(int64(time.Since(c.started)))
	c.extra = &connectionExtra{conn: conn, cancel: cancel}
	s.lastID.Store(max(s.lastID.Load(), c.id))
	s.gate.Readmit(c.peer.Addr())
	serve := prepare(conn)
	s.register(c)
	handler := func(ctx context.Context, _ *Conn) error { return serve(ctx) }
	s.background.Go(func() { conn.serve(ctx, cancel, handler) })
}

// PauseAccepting leaves new peers in the listen queue while a handler's connections
// move. Resume accepts again, or after a move leaves the queue to the next process.
// The listeners must not be changing meanwhile.
func (s *Server) PauseAccepting() (resume func(moved bool), err error) {
	files, err := s.ListenerFiles()
	if err != nil {
		return nil, err
	}
	s.control.Lock()
	for _, l := range s.listeners {
		l.close()
	}
	return func(moved bool) {
		defer s.control.Unlock()
		for _, l := range s.listeners {
			if !moved {
				l.reopen(files[l.key])
			}
			files[l.key].Close()
		}
		if moved {
			s.handedOver = true
			s.closeListeners()
		}
	}, nil
}

func (l *listener) reopen(file *os.File) {
	bound, err := net.FileListener(file)
	if err == nil {
		l.socket, err = l.server.engine.Listen(bound, l)
	}
	if err != nil {
		l.server.log.Error("cannot listen", "address", l.address, "error", err, "fix", "mend the cause, then restart")
		return
	}
	l.socket.Open()
}

// Wrap puts a socket that is not a connection's under the server's budget and timeouts.
func (s *Server) Wrap(socket net.Conn) pump.Conn { return s.portable.Wrap(socket) }

// Bytes returns the totals of a route, for a handler that moves them with its connections.
func (s *Server) Bytes(host string) *pump.Tally { return &s.record.Route(host).Bytes }
