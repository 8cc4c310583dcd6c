package proxy

import (
	"context"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
)

const (
	// A route has at most maxBackendHandshakes under way, not counting those older
	// than slowHandshake. A hop gives each five seconds, so it would fail most of
	// a crowd that came at once, as when it returns to thousands of held peers.
	maxBackendHandshakes = 32
	slowHandshake        = 500 * time.Millisecond
)

// queueObserver keeps the wait for a turn in the handshake queue from counting
// against a peer: its hello timeout stands still, and silent clients are shed first.
type queueObserver struct{ *Conn }

// Queued implements [resource.Observer].
func (c queueObserver) Queued() {
	c.mu.Lock()
	c.queuedSince = time.Now()
	c.mu.Unlock()
	server, setup := c.owner.server, c.owner.setup
	if setup != nil && server.opening.Remove(&setup.openingEntry) {
		server.queued.Push(&setup.queuedEntry)
		server.queued.SetBytes(&setup.queuedEntry, setup.received)
		server.shedOpening()
	}
}

// Resumed implements [resource.Observer].
func (c queueObserver) Resumed() error {
	c.mu.Lock()
	c.queuedFor, c.queuedSince = c.queuedFor+time.Since(c.queuedSince), time.Time{}
	c.mu.Unlock()
	server, setup := c.owner.server, c.owner.setup
	if setup != nil && server.queued.Remove(&setup.queuedEntry) {
		server.opening.Push(&setup.openingEntry)
		server.opening.SetBytes(&setup.openingEntry, setup.received)
	}
	if c.unread != nil && pump.HungUp(c.socket) {
		return &CloseError{ReasonPeerClosed, "the peer left while its handshake was queued"}
	}
	return nil
}

// timeQueued is how long the connection's handshake has waited for turns.
func (c *Conn) timeQueued() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.queuedSince.IsZero() {
		return c.queuedFor
	}
	return c.queuedFor + time.Since(c.queuedSince)
}

// awaitDial waits until the route may start one more backend handshake, or ctx ends.
func (c *Conn) awaitDial(ctx context.Context) (done func()) {
	r, _ := c.owner.currentRoute()
	underWay, began := r.handshakes, time.Now()
	if underWay == nil { // A reload has taken the route's handler away.
		return func() {}
	}
	select {
	case underWay <- struct{}{}:
	case <-ctx.Done():
		return func() {}
	}
	if search := &c.owner.setup.search; !search.heldSince.IsZero() {
		search.heldSince = search.heldSince.Add(time.Since(began)) // That was no wait for a backend.
	}
	leave := sync.OnceFunc(func() { <-underWay })
	slow := time.AfterFunc(slowHandshake, leave)
	return func() {
		slow.Stop()
		leave()
	}
}
