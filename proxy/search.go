package proxy

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/meshgate/meshgate/proxy/internal/backend"
	"github.com/meshgate/meshgate/proxy/internal/limit"
)

// search is a connection's quest for a backend. This file decides what to try
// next; dial.go does the trying on a pair, and handled_dial.go for a handler.
type search struct {
	// tried holds the backends that have failed in this round.
	tried []*backend.Backend
	// heldSince is set while the connection has a seat among the held.
	heldSince time.Time

	// The dial in progress: when it began, and the addresses left, current first.
	began time.Time
	addrs []netip.AddrPort
	// attempt tells a late DNS answer from the one that is awaited.
	attempt int
}

// nextBackend chooses the backend to dial, and counts the connection as its
// own. With neither a backend nor a refusal, the peer is held until it is woken.
//
// Backends that are down are dialled too, once each, so a new peer never waits
// for a probe. It is seated among the held first, so no recovery can be missed.
func (c *connection) nextBackend() (*backend.Backend, *CloseError) {
	search := &c.setup.search
	c.setBackend(nil)
	r, objection := c.standing()
	if objection != nil {
		if c.hold(r) != nil {
			return nil, objection
		}
		return nil, nil // Its route may yet take it back.
	}
	next := backend.Choose(r.backends, search.tried, r.LeastConnections)
	if next == nil || !next.Up() {
		refusal := c.hold(r)
		if next == nil && refusal == nil && slices.ContainsFunc(r.backends, (*backend.Backend).Up) {
			search.tried = nil
			next = backend.Choose(r.backends, nil, r.LeastConnections)
		}
		if next == nil || c.holdIsOver() {
			return nil, refusal
		}
	}
	search.began = time.Now()
	c.setBackend(next)
	return next, nil
}

func (c *connection) setBackend(b *backend.Backend) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.backend != nil {
		c.backend.Release()
	}
	if c.backend, c.backendLocal, c.stage = b, (netip.AddrPort{}), stageDialing; b != nil {
		b.Acquire()
	}
}

// hold seats the connection among the held, or says why it cannot wait.
func (c *connection) hold(r *route) *CloseError {
	search := &c.setup.search
	if c.holdIsOver() || c.timeouts().BackendWait == 0 {
		return noBackend(r)
	}
	if search.heldSince.IsZero() {
		_, total := c.server.gate.Usage()
		if !c.server.held.Enter(&c.setup.heldSeat, c.setup.received, limit.Held(total)) {
			return &CloseError{ReasonOverLimit, "too many peers are held already, and " + noBackend(r).Detail}
		}
		search.heldSince = time.Now()
		c.counters.Held.Add(1)
	}
	return nil
}

// holdLeft is how much longer a held peer may wait.
func (c *connection) holdLeft() time.Duration {
	return c.timeouts().BackendWait - time.Since(c.setup.search.heldSince)
}

func (c *connection) holdIsOver() bool {
	return !c.setup.search.heldSince.IsZero() && c.holdLeft() <= 0
}

func (c *connection) endHold() {
	if !c.setup.search.heldSince.IsZero() && c.server.held.Leave(&c.setup.heldSeat) {
		c.counters.Held.Add(-1)
	}
	c.setup.search.heldSince = time.Time{}
}

// givingUp reports that a peer with a seat among the held has sent its FIN.
func (c *connection) givingUp() bool {
	return c.setup.peerFinished && !c.setup.search.heldSince.IsZero()
}

// dialTime is how long the next step of a dial may take.
func (c *connection) dialTime() time.Duration {
	// Enough for a backend that has just come back, as the peer may want its reply.
	const lastChance = 500 * time.Millisecond
	switch {
	case c.setup.search.heldSince.IsZero():
		return c.timeouts().Dial
	case c.givingUp():
		return min(c.timeouts().Dial, c.holdLeft(), lastChance)
	default:
		return min(c.timeouts().Dial, c.holdLeft())
	}
}

// dialFailed records that the current backend could not be reached. It returns
// a refusal if the fault is on this machine.
func (c *connection) dialFailed(err error) *CloseError {
	if limit.Exhausted(err) {
		c.server.freeDescriptors()
		return &CloseError{ReasonOverLimit, "the gateway is out of resources: " + err.Error()}
	}
	search := &c.setup.search
	search.tried = append(search.tried, c.backend)
	if !c.holdIsOver() { // Or else the dial was cut short, and proves nothing.
		c.backend.Failed(search.began, err)
	}
	return nil
}

func (c *connection) dialSucceeded(addr, local netip.AddrPort) {
	c.counters.CountDial(time.Since(c.setup.search.began))
	c.endHold()
	c.backend.Succeeded(addr)
	c.mu.Lock()
	c.stage, c.backendLocal = stageOpen, local
	c.mu.Unlock()
	c.recordOpen()
}

func noBackend(r *route) *CloseError {
	const mostListed = 4
	if len(r.backends) == 0 {
		return &CloseError{ReasonNoBackend, "route " + r.Host + " has no backend that is ready"}
	}
	var causes []string
	for _, b := range r.backends[:min(len(r.backends), mostListed)] {
		causes = append(causes, b.Address+": "+describeDialError(b.LastError()))
	}
	return &CloseError{ReasonNoBackend, fmt.Sprintf("no backend of route %s is up (%s)", r.Host, strings.Join(causes, "; "))}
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

func (c *connection) backendSilent(b *backend.Backend) *CloseError {
	return &CloseError{ReasonBackendSilent, fmt.Sprintf("%s accepted the connection, but sent nothing for %s", b.Address, c.timeouts().BackendReply)}
}

// backendChanged logs a change of health, and wakes the peers that wait for a recovered backend.
func (s *Server) backendChanged(b *backend.Backend, err error) {
	host := s.table.Load().firstUser[b]
	if err != nil {
		s.log.Warn("backend down", "route", host, "backend", b.Address, "error", describeDialError(err))
		return
	}
	s.log.Info("backend up", "route", host, "backend", b.Address)
	for _, c := range s.held.Guests() {
		if slices.Contains(c.currentRoute().backends, b) {
			c.wake()
		}
	}
}

// wake makes a connection that has no backend yet look at its route again.
func (c *connection) wake() {
	c.mu.Lock()
	var woken chan struct{}
	if c.extra != nil {
		woken = c.extra.woken
	}
	c.mu.Unlock()
	if woken == nil {
		c.pair.Do(c.reconsider)
		return
	}
	select {
	case woken <- struct{}{}:
	default:
	}
}

// dialIsPromising reports whether a woken connection should let its dial to b
// go on. A held peer's older dial may be waiting to resend its SYN.
func (c *connection) dialIsPromising(b *backend.Backend, began time.Time, held bool) bool {
	const youngDial = 250 * time.Millisecond
	r, objection := c.standing()
	if objection != nil || !slices.Contains(r.backends, b) {
		return false
	}
	return !held || b.Up() && time.Since(began) < youngDial
}
