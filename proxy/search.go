package proxy

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/meshgate/meshgate/proxy/internal/backend"
	"github.com/meshgate/meshgate/proxy/internal/limit"
)

var (
	errDialTimeout = errors.New("no answer within the dial timeout")
	errGaveUp      = because(ReasonPeerClosed, "it gave up while it waited for a backend")
)

// searchDriver does a search's I/O, and keeps its time. A passthrough
// connection's is its pair, and a handler's is a [callDriver].
type searchDriver interface {
	// Do runs task on the connection's turn, later. Any goroutine may call it.
	Do(task func())
	// SetDeadline schedules search.expired, in place of any earlier deadline.
	SetDeadline(in time.Duration)
	// Dial connects to a backend. Unless it fails at once, search.dialed follows.
	Dial(netip.AddrPort) error
	// CancelDial abandons the dial in progress, if any.
	CancelDial()
}

// search is the state machine that finds a connection its backend. It runs on
// the connection's turn and never blocks. Its state is the connection's stage:
//
//	dialing --dialed--------------------------> open
//	dialing --failed or expired---------------> dialing the next backend, or held if none is left
//	held ----reconsider (a backend is back)---> dialing
//	held ----expired, or the peer gave up-----> refused
type search struct {
	conn   *connection
	driver searchDriver
	// done is called with nil once a backend has been reached, or else with the refusal.
	done func(*connection, *CloseError)

	// tried holds the backends that have failed in this round.
	tried []*backend.Backend
	// heldSince is set while heldEntry is in the queue of held peers. A peer
	// stays there while it dials backends that are down.
	heldSince time.Time
	heldEntry limit.Entry[*connection]
	// peerFinished says that the peer has sent its FIN.
	peerFinished bool

	// The dial in progress: when it began, and the addresses left, current first.
	began time.Time
	addrs []netip.AddrPort
	// attempt tells a late DNS answer from the one that is awaited.
	attempt int
}

// next dials the next backend, or holds or refuses the peer.
func (s *search) next() {
	s.attempt++
	s.conn.setBackend(nil)
	switch b, refusal := s.choose(); {
	case b != nil:
		s.began = time.Now()
		s.conn.setBackend(b)
		s.resolve(b)
	case refusal != nil:
		s.done(s.conn, refusal)
	case s.peerFinished:
		s.done(s.conn, errGaveUp)
	default:
		s.conn.setStage(stageHeld)
		s.driver.SetDeadline(s.holdLeft())
	}
}

// choose returns the backend to dial. With neither a backend nor a refusal, the
// peer is to be held.
//
// Backends that are down are dialled too, once each, so a new peer never waits
// for a probe. It joins the queue of held peers first, so no recovery can be missed.
func (s *search) choose() (*backend.Backend, *CloseError) {
	r, barred := s.conn.currentRoute()
	if barred != nil {
		if s.hold(r) != nil {
			return nil, barred
		}
		return nil, nil // A reload may yet admit it again.
	}
	next := backend.Choose(r.backends, s.tried, r.LeastConnections)
	if next != nil && next.Up() {
		return next, nil
	}
	if r.NotMesh { // A browser wants its error now.
		return next, noBackend(r)
	}
	refusal := s.hold(r)
	if next == nil && refusal == nil && slices.ContainsFunc(r.backends, (*backend.Backend).Up) {
		s.tried = nil
		next = backend.Choose(r.backends, nil, r.LeastConnections)
	}
	if s.holdIsOver() {
		return nil, refusal
	}
	return next, refusal
}

func (s *search) resolve(b *backend.Backend) {
	s.addrs = b.Addrs()
	if s.addrs != nil {
		s.dial()
		return
	}
	s.driver.SetDeadline(s.dialTime())
	// The look-up may outlast the search, whose memory is then used again.
	c, driver, attempt := s.conn, s.driver, s.attempt
	c.server.background.Go(func() {
		addrs, err := b.Resolve(c.server.ctx)
		driver.Do(func() {
			if c.stage != stageDialing || s.attempt != attempt {
				return
			}
			s.addrs = addrs
			if err != nil {
				s.dialed(netip.AddrPort{}, err)
			} else {
				s.dial()
			}
		})
	})
}

func (s *search) dial() {
	s.driver.SetDeadline(s.dialTime())
	if err := s.driver.Dial(s.addrs[0]); err != nil {
		s.dialed(netip.AddrPort{}, err)
	}
}

// dialed takes the result of a dial, or the failure of a look-up.
func (s *search) dialed(local netip.AddrPort, err error) {
	c := s.conn
	switch {
	case err == nil:
		c.counters.CountDial(time.Since(s.began))
		s.endHold()
		c.backend.Succeeded(s.addrs[0])
		c.setOpen(local)
		s.done(c, nil)
	case len(s.addrs) > 1 && !s.holdIsOver():
		s.addrs = s.addrs[1:]
		s.dial()
	case limit.Exhausted(err): // The fault is this machine's, not the backend's.
		c.server.freeDescriptors()
		s.done(c, &CloseError{Reason: ReasonOverLimit, Detail: "the gateway is out of resources: " + err.Error()})
	default:
		s.tried = append(s.tried, c.backend)
		if !s.holdIsOver() { // Or else the dial was cut short, and proves nothing.
			c.backend.Failed(s.began, err)
		}
		s.next()
	}
}

// expired follows the driver's deadline.
func (s *search) expired() {
	switch {
	case s.conn.stage == stageHeld:
		s.next()
	case s.givingUp():
		s.done(s.conn, errGaveUp)
	default:
		s.driver.CancelDial()
		s.dialed(netip.AddrPort{}, errDialTimeout)
	}
}

// finished takes the peer's FIN. A peer may finish straight after its hello and
// still want the reply, so only a held one has given up.
func (s *search) finished() {
	known := s.peerFinished
	s.peerFinished = true
	if s.conn.stage == stageHeld {
		s.done(s.conn, errGaveUp)
	} else if !known && s.givingUp() {
		s.driver.SetDeadline(s.dialTime())
	}
}

// reconsider starts a new round after a backend or the route has changed, unless
// the dial in progress is as good. A held peer's older dial is not: it may be
// waiting to resend its SYN.
func (s *search) reconsider() {
	const youngDial = 250 * time.Millisecond
	b := s.conn.backend
	if r, barred := s.conn.currentRoute(); barred == nil && slices.Contains(r.backends, b) &&
		(s.heldSince.IsZero() || b.Up() && time.Since(s.began) < youngDial) {
		return
	}
	s.driver.CancelDial()
	s.tried = nil
	s.next()
}

// hold puts the connection in the queue of held peers, or says why it cannot wait.
func (s *search) hold(r *route) *CloseError {
	c := s.conn
	if s.holdIsOver() || c.timeouts().BackendWait == 0 {
		return noBackend(r)
	}
	if s.heldSince.IsZero() {
		_, total := c.server.gate.Usage()
		if !c.server.held.TryPush(&s.heldEntry, c.setup.received, limit.Held(total)) {
			return &CloseError{Reason: ReasonOverLimit, Detail: "too many peers are held already, and " + noBackend(r).Detail}
		}
		s.heldSince = time.Now()
		c.counters.Held.Add(1)
	}
	return nil
}

func (s *search) endHold() {
	if !s.heldSince.IsZero() && s.conn.server.held.Remove(&s.heldEntry) {
		s.conn.counters.Held.Add(-1)
	}
	s.heldSince = time.Time{}
}

// holdLeft is how much longer a held peer may wait.
func (s *search) holdLeft() time.Duration {
	return s.conn.timeouts().BackendWait - time.Since(s.heldSince)
}

func (s *search) holdIsOver() bool { return !s.heldSince.IsZero() && s.holdLeft() <= 0 }

func (s *search) givingUp() bool { return s.peerFinished && !s.heldSince.IsZero() }

// dialTime is how long the next step of a dial may take.
func (s *search) dialTime() time.Duration {
	// Enough for a backend that has just come back, as the peer may want its reply.
	const lastChance = 500 * time.Millisecond
	limit := s.conn.timeouts().Dial
	if !s.heldSince.IsZero() {
		limit = min(limit, s.holdLeft())
	}
	if s.givingUp() {
		limit = min(limit, lastChance)
	}
	return limit
}

// wake makes a connection that has no backend yet look at its route again. Any
// goroutine may call it.
func (c *connection) wake() {
	var driver searchDriver = c.pair // One that has gone to a handler runs no task.
	c.mu.Lock()
	if c.extra != nil && c.extra.driver != nil {
		driver = c.extra.driver
	}
	c.mu.Unlock()
	driver.Do(func() {
		if c.searching() {
			c.setup.search.reconsider()
		}
	})
}

// backendChanged logs a change of health, and wakes the peers that wait for a recovered backend.
func (s *Server) backendChanged(b *backend.Backend, err error) {
	host := s.table.Load().firstUser[b]
	if err != nil {
		s.log.Warn("backend down", "route", host, "backend", b.Address, "error", describeDialError(err))
		return
	}
	s.log.Info("backend up", "route", host, "backend", b.Address)
	for _, c := range s.held.Values() {
		if r, _ := c.currentRoute(); slices.Contains(r.backends, b) {
			c.wake()
		}
	}
}

func noBackend(r *route) *CloseError {
	const mostListed = 4
	if len(r.backends) == 0 {
		return &CloseError{Reason: ReasonNoBackend, Detail: "route " + r.Host + " has no backend that is ready"}
	}
	var causes []string
	for _, b := range r.backends[:min(len(r.backends), mostListed)] {
		causes = append(causes, b.Address+": "+describeDialError(b.LastError()))
	}
	return because(ReasonNoBackend, "no backend of route %s is up (%s)", r.Host, strings.Join(causes, "; "))
}

func describeDialError(err error) string {
	if err == nil {
		return "no answer yet"
	}
	if call, ok := errors.AsType[*os.SyscallError](err); ok {
		return call.Err.Error()
	}
	return err.Error()
}
