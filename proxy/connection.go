package proxy

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/activity"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/proxy/internal/backend"
	"github.com/meshgate/meshgate/proxy/internal/limit"
	"github.com/meshgate/meshgate/tlsutil"
)

type stage uint8

const (
	stageHello stage = iota
	stageDialing
	stageHeld
	stageOpen
	stageClosed
)

var stageNames = [...]string{"hello", "dialing", "held", "open", "closed"}

// connection is the server's side of one peer: the owner of its pair. What only
// some connections need lives in setup and extra, to keep an idle one small.
type connection struct {
	// These never change once the connection is registered.
	server    *Server
	pair      pump.Pair
	id        uint64
	started   time.Time
	plaintext bool
	// tally is counted by whoever moves the bytes.
	tally pump.Tally

	// These belong to the turn. counters is set once, with the first route.
	counters *routeCounters
	setup    *setup

	mu sync.Mutex
	// The turn changes these under mu, and so may read them without it.
	stage        stage
	admitted     bool
	handled      bool // its route had a handler when it arrived
	awaitsRoutes bool // its hello is whole, and no route for it has come yet
	sni          string
	backend      *backend.Backend
	backendLocal netip.AddrPort
	// These always need mu. A reload replaces the route, and a tunnel can move the peer.
	route  *route
	peer   netip.AddrPort
	extra  *connectionExtra
	meter  activity.Meter
	path   path
	hangUp hangUp
}

// connectionExtra is guarded by the connection's mu.
type connectionExtra struct {
	node               string
	certificateExpires time.Time
	link               *resumable
	// dropped counts the bytes that came from one side and will never reach the other.
	dropped uint64
	// dialed is the address that the peer dialled, if that picks its route or
	// it came in a PROXY header.
	dialed netip.AddrPort
	// interrupted is the reason given to the first call of interrupt.
	interrupted *CloseError
	// These three are set for a connection with a handler.
	conn   *Conn
	cancel context.CancelCauseFunc
	driver searchDriver
	drains [drainCauses]*drain
	// way is set for an open connection at a site.
	way Way
}

// setup is what a connection needs until it is open.
type setup struct {
	openingEntry, queuedEntry limit.Entry[*connection]
	scanner                   tlsutil.HelloScanner
	trustForwardedFrom        []netip.Prefix
	awaitsProxyHeader, opaque bool
	// carrierOnly says that it came during a drain that takes only the tunnel's carriers.
	carrierOnly bool
	// received counts the opening bytes, less any PROXY header.
	received int
	search   search
}

var setups = sync.Pool{New: func() any { return new(setup) }}

func (s *Server) newConnection(pair pump.Pair, id uint64, peer netip.AddrPort, started time.Time) *connection {
	c := &connection{server: s, pair: pair, id: id, peer: peer, started: started, setup: setups.Get().(*setup)}
	c.setup.openingEntry.Value, c.setup.queuedEntry.Value, c.setup.search.heldEntry.Value = c, c, c
	c.setup.search.conn = c
	c.setup.search.driver = pair
	c.setup.search.done = (*connection).searchEnded
	return c
}

func (c *connection) timeouts() *Timeouts { return &c.server.table.Load().timeouts }

// extras needs mu.
func (c *connection) extras() *connectionExtra {
	if c.extra == nil {
		c.extra = &connectionExtra{}
	}
	return c.extra
}

func (c *connection) setStage(stage stage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stage = stage
}

// searching needs mu or the turn.
func (c *connection) searching() bool { return c.stage == stageDialing || c.stage == stageHeld }

// setBackend counts the connection against the backend that it dials, if any.
func (c *connection) setBackend(b *backend.Backend) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.backend != nil {
		c.backend.Release()
	}
	c.backend, c.backendLocal = b, netip.AddrPort{}
	c.stage = stageDialing
	if b != nil {
		b.Acquire()
	}
}

func (c *connection) setOpen(backendLocal netip.AddrPort) {
	c.mu.Lock()
	c.stage, c.backendLocal = stageOpen, backendLocal
	c.mu.Unlock()
	c.server.record.Opened(c.info)
}

// currentRoute returns the connection's route, and why the configuration no
// longer admits it, if so.
func (c *connection) currentRoute() (r *route, barred *CloseError) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if d := c.drainFor(byConfig); d != nil {
		barred = d.why
	}
	return c.route, barred
}

func (c *connection) info() (info ConnInfo) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.describe(&info)
	rates := c.meter.Rates()
	info.Activity, info.RateToBackend, info.RateToPeer = c.activity(), rates.Up, rates.Down
	return info
}

// describe gives all that is still true once the connection has ended. It needs mu.
func (c *connection) describe(info *ConnInfo) {
	*info = ConnInfo{
		ID:             c.id,
		Peer:           c.peer,
		SNI:            c.sni,
		BackendLocal:   c.backendLocal,
		Transport:      "tcp",
		State:          stageNames[c.stage],
		Started:        c.started,
		BytesToBackend: c.tally[pump.Peer].Load(),
		BytesToPeer:    c.tally[pump.Backend].Load(),
	}
	info.PeerSilence, info.BackendSilence = c.meter.Silence(c.Moved())
	info.Movable = c.server.tuned != nil && !c.handled
	info.RTT, info.Loss = time.Duration(c.path.rttMicros)*time.Microsecond, float64(c.path.loss)
	info.CongestionControl = cmp.Or(c.path.congestion, c.server.congestion.Load().system)
	if c.awaitsRoutes {
		info.State = stageNames[stageHeld]
	}
	if c.route != nil {
		info.Route, info.NotMesh = c.route.Host, c.route.NotMesh
	}
	if c.backend != nil {
		info.Backend = c.backend.Address
	}
	if c.extra != nil {
		info.Node, info.BytesDropped, info.CertificateExpires = c.extra.node, c.extra.dropped, c.extra.certificateExpires
		c.describeLink(info)
		if c.extra.way != nil {
			*info = c.extra.way.Describe(*info)
		}
	}
}

// Dialed implements [pump.Owner].
func (c *connection) Dialed(local netip.AddrPort, err error) { c.setup.search.dialed(local, err) }

// searchEnded has the engine forward, or refuses the peer.
func (c *connection) searchEnded(refusal *CloseError) {
	if refusal != nil {
		c.close(refusal)
	} else if prefix, err := c.proxyPrefix(); err != nil {
		c.close(&CloseError{Reason: ReasonNoBackend, Detail: "cannot write a PROXY header: " + err.Error()})
	} else {
		c.endSetup()
		c.setPrompt()
		c.pair.Forward(prefix)
		c.pair.SetDeadline(c.timeouts().BackendReply)
	}
}

// setPrompt lets only a mesh's bytes wait for more. It needs the turn.
func (c *connection) setPrompt() {
	r, _ := c.currentRoute()
	c.pair.SetPrompt(r.NotMesh)
}

// Tallies implements [pump.Owner].
func (c *connection) Tallies() (own, shared *pump.Tally) { return &c.tally, &c.counters.Bytes }

// interrupt ends the connection from any goroutine. The first reason stands.
func (c *connection) interrupt(why *CloseError) {
	c.mu.Lock()
	extra := c.extras()
	first, cancel := extra.interrupted == nil, extra.cancel
	if first {
		extra.interrupted = why
	}
	c.mu.Unlock()
	switch {
	case !first:
	case cancel != nil:
		cancel(why)
	default:
		c.pair.Do(func() { c.close(why) })
	}
}

// close ends the connection on its turn. A peer that has heard nothing yet is told why.
func (c *connection) close(why *CloseError) {
	var refusal []byte
	if c.tally[pump.Backend].Load() == 0 {
		refusal = refusalFor(why.Reason, c.plaintext)
	}
	c.closeWith(refusal, why)
}

func (c *connection) closeWith(refusal []byte, why *CloseError) {
	if refusal == nil {
		c.noteDropped(c.pair.Abort())
	}
	// First, so that a peer which redials at once finds its place free.
	c.finish(why)
	c.pair.Close(refusal)
}

func (c *connection) noteDropped(n uint64) {
	if n > 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.extras().dropped += n
	}
}

var endingReasons = [...]Reason{
	pump.PeerClosed:    ReasonPeerClosed,
	pump.BackendClosed: ReasonBackendClosed,
	pump.PeerReset:     ReasonPeerReset,
	pump.BackendReset:  ReasonBackendReset,
	pump.Idle:          ReasonIdle,
}

func endedBy(ending pump.Ending, detail error) *CloseError {
	why := &CloseError{Reason: endingReasons[ending], Err: detail}
	if detail != nil {
		why.Detail = detail.Error()
	}
	return why
}

// Ended implements [pump.Owner].
func (c *connection) Ended(ending pump.Ending, detail error, dropped uint64) {
	c.noteDropped(dropped)
	if ending == pump.PeerReset {
		detail = cmp.Or(c.linkFailure(), detail)
	}
	why := endedBy(ending, detail)
	if given, ok := errors.AsType[*CloseError](detail); ok {
		why = given
	} else if c.stage == stageHello {
		why = c.abandonedHello()
	}
	byBackend := ending == pump.BackendClosed || ending == pump.BackendReset
	if byBackend && c.stage == stageOpen && c.tally[pump.Backend].Load() == 0 {
		c.backend.HungUp()
	}
	c.finish(why)
}

// PeerFinished implements [pump.Owner].
func (c *connection) PeerFinished() {
	if c.stage == stageHello {
		c.closeWith(nil, c.abandonedHello())
	} else {
		c.setup.search.finished()
	}
}

// Expired implements [pump.Owner].
func (c *connection) Expired() {
	switch {
	case c.awaitsRoutes:
		c.routeAgain()
	case c.stage == stageHello:
		c.close(c.helloTimeout())
	case c.stage == stageOpen:
		why := c.backendSilent(c.backend)
		c.backend.Demote(errors.New(why.Detail))
		c.close(why)
	default:
		c.setup.search.expired()
	}
}

func (c *connection) backendSilent(b *backend.Backend) *CloseError {
	return because(ReasonBackendSilent, "%s accepted the connection, but sent nothing for %s", b.Address, c.timeouts().BackendReply)
}

// finish accounts for the connection's end.
func (c *connection) finish(why *CloseError) {
	event := Event{Reason: why.Reason, Detail: why.Detail, err: why.Err}
	c.mu.Lock()
	c.describe(&event.Conn)
	if c.hangUp.age > 0 {
		event.lasted = c.hangUp.age
		event.Conn.PeerSilence, event.Conn.BackendSilence = c.hangUp.silence[pump.Peer], c.hangUp.silence[pump.Backend]
	}
	if origin := c.origin(); origin != nil {
		event.linkLost = origin.Lost
	}
	c.mu.Unlock()
	c.server.record.Ended(c.counters, event)
	c.release()
}

// release gives back all that the connection holds in the server.
func (c *connection) release() {
	c.endSetup()
	c.mu.Lock()
	if c.stage == stageClosed {
		c.mu.Unlock()
		return
	}
	answering := c.answeringBackend()
	c.stage = stageClosed
	c.forgetLink()
	for cause := range drainCauses {
		c.stopDrain(cause)
	}
	if c.admitted {
		c.server.gate.Release(c.peer.Addr())
	}
	if c.backend != nil {
		c.backend.Release()
	}
	c.mu.Unlock()
	if answering != nil {
		answering.Answered()
	}
	if c.counters != nil {
		c.counters.Active.Add(-1)
	}
	c.server.unregister(c)
}

func (c *connection) endSetup() {
	if c.setup == nil {
		return
	}
	c.server.opening.Remove(&c.setup.openingEntry)
	c.setup.search.endHold()
	*c.setup = setup{}
	setups.Put(c.setup)
	c.setup = nil
}
