package relay

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gobwas/ws"

	"github.com/meshgate/meshgate/internal/receptor"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/proxy"
)

// session is a link between a peer and a hop. It has no hop until it is open.
type session struct {
	route *route
	conn  *proxy.Conn
	log   *slog.Logger
	peer  *side
	hop   *hop

	toHop, toPeer flow
	// who belongs to the toHop flow. The registry keeps a copy of its own.
	who        identity
	claimTimer *resource.Timer
	// greetingTimer belongs to the toPeer flow, and is nil once the hop has spoken.
	greetingTimer *resource.Timer

	// running ends when the flows must stop forwarding.
	running context.Context
	stop    context.CancelFunc
	// ending is set once, under endMu, before markEnded is called.
	endMu     sync.Mutex
	ending    *ending
	ended     context.Context
	markEnded context.CancelFunc
	// abrupt is set by any ending that cannot wait for slow readers, first or not.
	abrupt   atomic.Bool
	panicked atomic.Pointer[error]

	closing     sync.Once
	closingWake chan struct{}
	// released is closed once the hop has let go of the link, or had time to,
	// and closed once both sockets are.
	released, closed chan struct{}
}

// run forwards the messages of a session that is open.
func (s *session) run(ctx context.Context) error {
	s.closingWake, s.released, s.closed = make(chan struct{}, 1), make(chan struct{}), make(chan struct{})
	s.ended, s.markEnded = context.WithCancel(context.Background())
	s.running, s.stop = context.WithCancel(context.Background())
	defer s.stop()
	s.toHop = flow{from: s.peer, to: s.hop.side, filter: s.filterPeer, broken: s.startClosing, lease: s.conn.Memory().Lease()}
	s.toPeer = flow{from: s.hop.side, to: s.peer, filter: s.filterHop, broken: s.startClosing, lease: s.conn.Memory().Lease()}
	// However else the sockets come to be closed, as by a crash, the streams have been cut short.
	_, _ = s.peer.socket.SetLinger(0), s.hop.socket.SetLinger(0)

	timeouts := s.conn.Timeouts()
	s.claimTimer = resource.AfterFunc(timeouts.Hello, s.safely(func() {
		s.end(refusal(proxy.ReasonHelloTimeout, ws.StatusPolicyViolation, "no route update within %v of the upgrade", timeouts.Hello))
	}))
	defer s.claimTimer.Stop()
	if s.hop.unheard {
		s.greetingTimer = resource.AfterFunc(timeouts.BackendReply, s.safely(s.hopSilent))
		defer s.greetingTimer.Stop()
	}
	defer context.AfterFunc(ctx, s.safely(func() { s.end(endingFor(serverCause(ctx))) }))()
	defer s.route.relay.remove(s)
	if !s.route.relay.add(s) {
		s.hop.early, s.hop.wire.unread = nil, nil // A peer denied while it was held gets no greeting.
	}

	go func() {
		defer close(s.released)
		s.safely(func() { s.forward(&s.toPeer) })()
	}()
	s.safely(func() { s.forward(&s.toHop) })()
	<-s.released
	s.startClosing()
	<-s.closed
	s.conn.CountDropped(int(s.peer.dropped.Load() + s.hop.dropped.Load()))
	if bug := s.panicked.Load(); bug != nil {
		return *bug
	}
	return &s.ending.CloseError
}

// safely returns a task in which a panic ends this session alone, with resets.
func (s *session) safely(task func()) func() {
	return func() {
		defer proxy.Contain(s.log, func(bug error) {
			s.panicked.CompareAndSwap(nil, &bug)
			s.stop()
			for _, side := range []*side{s.peer, s.hop.side} {
				side.cut.Store(true)
				side.closed.Store(true)
				_ = side.socket.Close()
			}
		})
		task()
	}
}

// forward runs one direction to its end, and passes that end on.
func (s *session) forward(f *flow) {
	defer f.lease.Release()
	err := f.run(s.running)
	own := endingOf(f.from, err)
	hopLeft := f == &s.toPeer && (own.Reason == hopRole.closed || own.Reason == hopRole.reset) && !s.hasEnded()
	if hopLeft && s.greetingTimer != nil {
		s.hopSilent() // A ws-listener tires of waiting for a request before the timer fires.
	}
	s.end(own)

	first := s.ending
	status := first.toHop
	if f.to == s.peer {
		status = first.toPeer
	}
	if answer, ok := errors.AsType[*closeReceived](err); ok && first.manner == orderly {
		status = answer.closeStatus
	}
	last := f.to.framing.encode(nil, message{op: ws.OpClose, payload: status.payload()})
	unforwarded := f.unforwarded(err)
	// Without close frames, only a reset can tell a hop that the peer did not finish.
	// A replaced peer has nothing more to say, and the hop's answer to a FIN is awaited.
	unfinished := len(last) == 0 && own.manner != orderly && first.Reason != proxy.ReasonReplaced
	if unforwarded || unfinished || f.from.failedMidStream(err) {
		f.to.cut.Store(true)
	}
	if f.midFrame || unforwarded && !first.refused {
		last = nil // A close frame would pass for the end of a whole stream.
	}
	f.to.finish(last)
	resource.Signal(s.closingWake)

	s.endMu.Lock()
	f.from.readUntil(time.Time{})
	f.from.discarding = true
	s.endMu.Unlock()
	f.discard(s.running, err)
	resource.Signal(s.closingWake)
}

// end begins to end the session. The first ending gives the reason, but a later
// one that is abrupt still cuts the wait for slow readers. It never blocks.
func (s *session) end(e *ending) {
	s.endMu.Lock()
	defer s.endMu.Unlock()
	first := !s.hasEnded()
	if first {
		s.conn.HungUp()
		s.ending = e
		s.markEnded()
	}
	if e.manner == abrupt {
		s.abrupt.Store(true)
	}
	if s.running.Err() == nil && (e.manner == abrupt || e.manner == failed && first) {
		s.stop()
		for _, side := range []*side{s.peer, s.hop.side} {
			if !side.discarding {
				side.readUntil(longAgo)
				side.unreadAtEnd.Store(side.socket.Queues().Unread > 0)
			}
		}
	}
	s.startClosing()
}

// startClosing is also called when a write fails. The session then ends once
// the opposite flow has passed on the broken side's last messages, or stalls.
func (s *session) startClosing() {
	s.closing.Do(func() {
		go func() {
			defer close(s.closed)
			s.safely(func() { s.closeWhenDelivered(s.conn.Timeouts().HalfClose) })()
		}()
	})
}

func (s *session) hasEnded() bool { return s.ended.Err() != nil }

// filterPeer holds everything back until the peer has said, truly, who it is.
func (s *session) filterPeer(payload []byte) (forward bool, err error) {
	if !receptor.TypeRouteUpdate.Is(payload) && s.who.claimed {
		return true, nil
	}
	who, err := s.who.afterMessage(payload)
	switch {
	case err != nil || s.who.claimed:
		return err == nil, err
	case !who.claimed:
		// Where anyone may be any node, there is nothing to wait for.
		return !who.verified && !s.route.rules.namesNodes(), nil
	}
	s.who = who
	s.claimTimer.Stop()
	s.conn.SetNode(who.node)
	return true, s.claimNode()
}

func (s *session) filterHop([]byte) (forward bool, err error) {
	if s.greetingTimer != nil {
		s.greetingTimer.Stop()
		s.greetingTimer = nil
	}
	return true, nil
}

func (s *session) hopSilent() {
	s.hop.backend.silent.Store(s.hop.address, true)
	s.end(goingAway(proxy.ReasonBackendSilent, "no greeting from "+s.hop.address+"; check that backend_protocol matches its listener"))
}
