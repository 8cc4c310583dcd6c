package wsrelay

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/gobwas/ws"

	"github.com/meshgate/meshgate/internal/receptor"
	"github.com/meshgate/meshgate/proxy"
)

const (
	// answerTime is how long one side has to answer the other's close.
	answerTime = 2 * time.Second
	// writeGrace lets a write finish when a session is cut short, so that a
	// close frame can follow it.
	writeGrace = 250 * time.Millisecond
)

// session is an open link between a peer and a hop.
type session struct {
	route *route
	conn  *proxy.Conn
	peer  *side
	hop   *hop

	toHop, toPeer pump
	// who belongs to the toHop pump. The roster keeps a copy of its own.
	who        identity
	claimTimer *time.Timer
	// greetingTimer belongs to the toPeer pump, and is nil once the hop has spoken.
	greetingTimer *time.Timer

	// endMu keeps anything else from moving the deadlines that end sets.
	endMu  sync.Mutex
	ending *ending
	ended  chan struct{}
	// released is closed once the hop has let go of the link, or had time to.
	released chan struct{}
}

func newSession(r *route, conn *proxy.Conn, who identity, peer *side, hop *hop) *session {
	s := &session{route: r, conn: conn, who: who, peer: peer, hop: hop, ended: make(chan struct{}), released: make(chan struct{})}
	s.toHop = pump{from: peer, to: hop.side, screen: s.screenPeer, broken: s.writeFailed}
	s.toPeer = pump{from: hop.side, to: peer, screen: s.screenHop, broken: s.writeFailed}
	return s
}

func (s *session) run(ctx context.Context) error {
	timeouts := s.conn.Timeouts()
	s.claimTimer = time.AfterFunc(timeouts.Hello, func() {
		s.end(refusal(proxy.ReasonHelloTimeout, ws.StatusPolicyViolation, "no route update within %v of the upgrade", timeouts.Hello))
	})
	defer s.claimTimer.Stop()
	if s.hop.unheard {
		s.greetingTimer = time.AfterFunc(timeouts.BackendReply, s.hopSilent)
		defer s.greetingTimer.Stop()
	}
	defer context.AfterFunc(ctx, func() {
		cause := serverCause(ctx)
		s.end(goingAway(cause.Reason, cause.Detail))
	})()
	if !s.route.roster.join(s) {
		s.hop.early, s.hop.wire.unread = nil, nil // A peer denied while it was held gets no greeting.
	}
	defer s.route.roster.leave(s)

	go func() {
		defer close(s.released)
		s.carry(&s.toPeer)
	}()
	s.carry(&s.toHop)
	<-s.released
	return s.outcome()
}

// outcome is the reason to log. The system reports a reset only once, so after
// a write has met one, the reader sees a plain end.
func (s *session) outcome() *proxy.CloseError {
	for _, side := range []*side{s.peer, s.hop.side} {
		plainEnd := s.ending.CloseError == proxy.CloseError{Reason: side.role.closed}
		if err := side.failure.Load(); plainEnd && err != nil && errors.Is(*err, syscall.ECONNRESET) {
			return side.role.lost(*err)
		}
	}
	return &s.ending.CloseError
}

// carry runs one direction to its end, and passes that end on.
func (s *session) carry(p *pump) {
	err := p.run()
	e := endingOf(p.from, err)
	hopLeft := p == &s.toPeer && (e.Reason == hopRole.closed || e.Reason == hopRole.reset) && !s.hasEnded()
	if hopLeft && s.greetingTimer != nil {
		s.hopSilent() // A ws-listener tires of waiting for a request before the timer fires.
	}
	s.end(e)
	status := s.ending.toHop
	if p.to == s.peer {
		status = s.ending.toPeer
	}
	if answer, ok := errors.AsType[*closeReceived](err); ok && s.ending.orderly {
		status = answer.closeStatus
	}
	p.to.leave(p.to.framing.encode(nil, message{ws.OpClose, status.payload()}))
	p.from.drain()
}

// end makes both pumps stop. The first ending counts. It never blocks for long.
func (s *session) end(e *ending) {
	s.endMu.Lock()
	defer s.endMu.Unlock()
	if s.hasEnded() {
		return
	}
	s.ending = e
	close(s.ended)
	reads, writes := longAgo, time.Now().Add(writeGrace)
	if e.orderly {
		reads = time.Now().Add(answerTime)
		writes = reads
		told := s.peer
		if e.Reason == peerRole.closed {
			told = s.hop.side
		}
		told.deliverBy = time.Now().Add(s.conn.Timeouts().HalfClose)
	}
	for _, side := range []*side{s.peer, s.hop.side} {
		side.readUntil(reads)
		side.writeUntil(writes)
	}
}

// writeFailed bounds the wait of the opposite pump, which ends the session once
// it has passed on the broken side's last words.
func (s *session) writeFailed(p *pump, err error) {
	patience := linger
	if errors.Is(err, syscall.EPIPE) { // Not a reset: that side had finished its stream.
		patience = max(linger, s.conn.Timeouts().HalfClose)
	}
	s.endMu.Lock()
	defer s.endMu.Unlock()
	if !s.hasEnded() {
		p.from.writeUntil(time.Now().Add(patience))
	}
}

func (s *session) hasEnded() bool {
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}

// screenPeer holds everything back until the peer has said, truly, who it is.
func (s *session) screenPeer(payload []byte) (forward bool, err error) {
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
	return true, s.takePlace()
}

// takePlace returns once the hop can be told of the node, having closed its stale links.
func (s *session) takePlace() error {
	for {
		turn := s.route.roster.claim(s, s.who)
		for _, stale := range turn.replaces {
			stale.end(goingAway(proxy.ReasonReplaced, fmt.Sprintf("the node connected again from %v", s.conn.Info().Peer)))
		}
		if turn.waitFor != nil {
			// A peer that gives up meanwhile must not go on to evict one that is still there.
			stop := s.peer.watch(s.toHop.gather, func(err error) { s.end(endingOf(s.peer, err)) })
			s.pause(turn.waitFor, turn.wait)
			stop()
		}
		for _, stale := range turn.replaces {
			s.pause(stale, answerTime)
		}
		if s.hasEnded() {
			return s.ending
		}
		if turn.waitFor == nil {
			return nil
		}
	}
}

// pause waits until another session is released, but no longer than limit.
func (s *session) pause(other *session, limit time.Duration) {
	select {
	case <-other.released:
	case <-time.After(limit):
	case <-s.ended:
	}
}

func (s *session) screenHop([]byte) (forward bool, err error) {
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
