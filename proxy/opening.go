package proxy

import (
	"errors"
	"net/netip"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/proxy/internal/limit"
	"github.com/meshgate/meshgate/tlsutil"
)

// maxSNILength bounds what is kept of a peer's text; no host name is longer.
const maxSNILength = 255

// begin starts the wait for a new connection's hello.
func (c *connection) begin() {
	c.pair.SetDeadline(c.timeouts().Hello)
	c.server.register(c)
	c.server.opening.Push(&c.setup.openingEntry, 0)
	c.server.shedOpening()
}

// shedOpening closes the oldest unfinished hellos when there are too many.
// A real peer finishes within a round trip, so it is never among the oldest.
func (s *Server) shedOpening() {
	admitted, _ := s.gate.Usage()
	bound := s.sockets().Opening(admitted)
	// Those whose handshake is queued go last, but leave an eighth for new arrivals.
	shed(s.queued.Shed(limit.Size{Count: bound.Count - max(bound.Count/8, 1), Bytes: bound.Bytes - bound.Bytes/8}))
	queued := s.queued.Size()
	shed(s.opening.Shed(limit.Size{Count: bound.Count - queued.Count, Bytes: bound.Bytes - queued.Bytes}))
}

// freeDescriptors gives up the older half of the unfinished hellos.
func (s *Server) freeDescriptors() {
	half := s.opening.Size()
	half.Count /= 2
	shed(s.opening.Shed(half))
}

func shed(oldest []*connection) {
	for _, c := range oldest {
		c.interrupt(because(ReasonOverLimit, "too many clients have not finished their hello, and this was the oldest"))
	}
}

// Received implements [pump.Owner].
func (c *connection) Received(data []byte) {
	c.setup.received = len(data)
	switch {
	case c.setup.awaitsProxyHeader:
		c.receiveProxyHeader(data)
	case c.setup.opaque:
		c.dispatch(nil, data)
	case c.plaintext:
		c.receiveRequest(data)
	default:
		c.receiveHello(data)
	}
}

func (c *connection) receiveHello(data []byte) {
	name, err := c.setup.scanner.Scan(data)
	switch {
	case err == nil && c.takeCarrier(data):
	case err == nil:
		c.dispatch(name, data)
	case errors.Is(err, tlsutil.ErrIncomplete):
		c.waitForMore()
	case errors.Is(err, tlsutil.ErrNotTLS):
		c.refuseForeign(data)
	default:
		c.close(&CloseError{Reason: ReasonBadHello, Detail: err.Error()})
	}
}

// waitForMore charges an unfinished opening for the bytes that it holds.
func (c *connection) waitForMore() {
	c.server.opening.SetBytes(&c.setup.openingEntry, c.setup.received)
	c.server.shedOpening()
}

// dispatch routes and admits a peer that asked for name, then sends it on.
func (c *connection) dispatch(name, opening []byte) {
	if c.setup.carrierOnly {
		c.closeWith(nil, because(ReasonShutdown, "the gateway has stopped accepting"))
		return
	}
	waited := c.awaitsRoutes
	if c.awaitRoutes(name) {
		return
	}
	r, refusal := c.findRoute(name)
	if refusal == nil && r.Handler != nil && waited {
		// The engine may be reading the socket, so it cannot hand it over now.
		refusal = because(ReasonOverLimit, "the route came while the peer waited, and it must dial again")
	}
	if refusal == nil && r.Handler != nil && c.server.refusingHandled.Load() {
		refusal = because(ReasonShutdown, "the gateway is about to restart")
	}
	if refusal == nil {
		refusal = overLimit(c.server.gate.Arrive(c.peerAddr().Addr(), time.Now()))
	}
	if refusal == nil && (r.Handler == nil || c.setup.opaque) {
		refusal = c.admit()
	}
	switch {
	case refusal != nil:
		c.close(refusal)
	case r.Handler != nil:
		c.giveToHandler(r.Handler, opening)
	case c.breakLoop(opening):
	default:
		c.pair.Pause()
		c.setup.search.next()
	}
}

// awaitRoutes holds a peer whose route may be among those still expected, and
// reports whether it does. Like findRoute, it reads the table under mu.
func (c *connection) awaitRoutes(name []byte) bool {
	c.mu.Lock()
	t := c.server.table.Load()
	left := t.timeouts.BackendWait - time.Since(c.started)
	c.awaitsRoutes = false
	if mayWait := t.pending && !c.plaintext && left > 0; mayWait {
		r := t.match(name, c.dialedAddr().Addr())
		c.awaitsRoutes = r == nil || r == t.fallback && r.Handler == nil
		c.sni = string(name[:min(len(name), maxSNILength)])
	}
	c.mu.Unlock()
	if c.awaitsRoutes {
		c.setup.scanner = tlsutil.HelloScanner{}
		c.pair.SetDeadline(left)
		c.waitForMore()
	}
	return c.awaitsRoutes
}

// routeAgain reads a waiting peer's hello afresh. It needs the turn.
func (c *connection) routeAgain() {
	if c.awaitsRoutes {
		c.Received(c.pair.Discard(0))
	}
}

// findRoute reads the table under mu, so that an Apply either comes before
// the choice or reviews it.
func (c *connection) findRoute(name []byte) (*route, *CloseError) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var dialed netip.Addr
	if len(name) == 0 {
		dialed = c.dialedAddr().Addr()
	}
	r := c.server.table.Load().match(name, dialed)
	if r != nil && string(name) == r.Host {
		c.sni = r.Host // Shared, where a copy would cost each connection.
	} else {
		c.sni = string(name[:min(len(name), maxSNILength)])
	}
	switch {
	case r == nil && len(name) == 0:
		return nil, because(ReasonNoRoute, "the peer sent no name, and there is no route for %s or *", dialed)
	case r == nil:
		return nil, because(ReasonNoRoute, "no route matches the name that the peer asked for")
	}
	c.bind(r)
	c.handled = r.Handler != nil
	return r, c.denial(r)
}

// bind needs mu.
func (c *connection) bind(r *route) {
	c.route, c.counters = r, c.server.record.Route(r.Host)
	c.counters.Active.Add(1)
}

// denial says why a route does not admit the connection, if so. It needs mu.
func (c *connection) denial(r *route) *CloseError {
	switch {
	case c.plaintext && !r.AllowPlaintext:
		return because(ReasonDenied, "the route cannot be reached without TLS")
	case !r.allows(c.peer.Addr()):
		return &CloseError{Reason: ReasonDenied, Detail: c.peer.Addr().String() + " is not in the route's allow_from"}
	default:
		return nil
	}
}

// dialedAddr needs mu and the pair's turn.
func (c *connection) dialedAddr() netip.AddrPort {
	extra := c.extras()
	if !extra.dialed.IsValid() {
		extra.dialed = c.pair.LocalAddr()
	}
	return extra.dialed
}

func (c *connection) peerAddr() netip.AddrPort {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.peer
}

// admit ends the opening, and takes one of the gateway's places.
func (c *connection) admit() *CloseError {
	c.server.opening.Remove(&c.setup.openingEntry)
	c.mu.Lock()
	err := c.server.gate.Admit(c.peer.Addr())
	c.admitted = err == nil
	if c.admitted {
		c.stage = stageDialing
	}
	c.mu.Unlock()
	c.server.shedOpening() // Its second descriptor may be on loan to a silent client.
	return overLimit(err)
}

func overLimit(err error) *CloseError {
	if err == nil {
		return nil
	}
	return &CloseError{Reason: ReasonOverLimit, Detail: err.Error()}
}

func (c *connection) abandonedHello() *CloseError {
	switch {
	case c.awaitsRoutes:
		return errGaveUp
	case c.setup.received == 0:
		return &CloseError{Reason: ReasonProbe}
	case c.setup.awaitsProxyHeader:
		return because(ReasonBadProxyHeader, "the source closed part-way through its PROXY header")
	default:
		return because(ReasonBadHello, "the peer closed after %d bytes, before its hello was whole", c.setup.received)
	}
}

func (c *connection) helloTimeout() *CloseError {
	return because(ReasonHelloTimeout, "the peer had not finished its handshake after %s", c.timeouts().Hello)
}

// queueObserver keeps the wait for a slot in the handshake queue from counting
// against a peer: its hello timeout stands still, and silent clients are shed first.
type queueObserver struct{ *Conn }

// Queued implements [resource.Observer].
func (c queueObserver) Queued() {
	c.mu.Lock()
	c.queuedSince = time.Now()
	c.mu.Unlock()
	server, setup := c.owner.server, c.owner.setup
	if setup != nil && server.opening.Remove(&setup.openingEntry) {
		server.queued.Push(&setup.queuedEntry, setup.received)
		server.shedOpening()
	}
}

// Resumed implements [resource.Observer].
func (c queueObserver) Resumed() error {
	c.mu.Lock()
	c.queuedFor += time.Since(c.queuedSince)
	c.queuedSince = time.Time{}
	c.mu.Unlock()
	server, setup := c.owner.server, c.owner.setup
	if setup != nil && server.queued.Remove(&setup.queuedEntry) {
		server.opening.Push(&setup.openingEntry, setup.received)
	}
	if c.unread != nil && pump.HungUp(c.socket) {
		return because(ReasonPeerClosed, "the peer left while its handshake was queued")
	}
	return nil
}

// timeQueued is how long the connection's handshake has waited for slots.
func (c *Conn) timeQueued() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.queuedSince.IsZero() {
		return c.queuedFor
	}
	return c.queuedFor + time.Since(c.queuedSince)
}
