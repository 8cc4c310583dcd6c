package proxy

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/record"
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

// connection is the server's side of one peer: the owner of its pair.
//
// Its steering runs on the pair's turn, or for a route with a handler, in that
// handler's calls. What only some connections need lives in setup and extra,
// to keep an idle one small.
type connection struct {
	server  *Server
	pair    pump.Pair
	id      uint64
	started time.Time
	tally   pump.Tally
	// counters is set with the first route, and then never changes.
	counters  *record.Counters
	setup     *setup
	plaintext bool

	// mu guards what other goroutines read. Only they change route once it is
	// set, and peer; only the steering changes the rest.
	mu           sync.Mutex
	stage        stage
	admitted     bool
	handled      bool // its route had a handler when it arrived
	peer         netip.AddrPort
	sni          string
	route        *route
	backend      *backend.Backend
	backendLocal netip.AddrPort
	extra        *connectionExtra
}

// connectionExtra is guarded by the connection's mu.
type connectionExtra struct {
	transport, site, node string
	// dropped counts the bytes that came from one side and will never reach the other.
	dropped uint64
	// dialed is the address that the peer dialled, if that picks its route or
	// it came in a PROXY header.
	dialed netip.AddrPort
	// verdict is set once something other than the steering ends the connection.
	verdict *CloseError
	// cancel and woken are set for a connection with a handler.
	cancel context.CancelCauseFunc
	woken  chan struct{}
	// doom runs from doomedAt while the configuration no longer admits the connection.
	doom     *time.Timer
	doomedAt time.Time
	doomedBy *CloseError
}

// setup is what a connection needs until it is open.
type setup struct {
	openingSeat, queuedSeat, heldSeat limit.Seat[*connection]
	scanner                           tlsutil.HelloScanner
	trustForwardedFrom                []netip.Prefix
	awaitsProxyHeader                 bool
	peerFinished                      bool
	// received counts the opening bytes, less any PROXY header.
	received int
	search   search
}

var setups = sync.Pool{New: func() any { return new(setup) }}

func (s *Server) newConnection(pair pump.Pair, id uint64, peer netip.AddrPort, started time.Time) *connection {
	c := &connection{server: s, pair: pair, id: id, peer: peer, started: started, setup: setups.Get().(*setup)}
	c.setup.openingSeat.Guest, c.setup.queuedSeat.Guest, c.setup.heldSeat.Guest = c, c, c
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

func (c *connection) currentRoute() *route {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.route
}

func (c *connection) info() ConnInfo {
	c.mu.Lock()
	defer c.mu.Unlock()
	info := ConnInfo{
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
	if c.route != nil {
		info.Route = c.route.Host
	}
	if c.backend != nil {
		info.Backend = c.backend.Address
	}
	if c.extra != nil {
		info.Node, info.BytesDropped = c.extra.node, c.extra.dropped
		if c.extra.transport != "" {
			info.Transport, info.Site = c.extra.transport, c.extra.site
		}
	}
	return info
}

// Tallies implements [pump.Owner].
func (c *connection) Tallies() (own, shared *pump.Tally) { return &c.tally, &c.counters.Bytes }

// interrupt ends the connection from any goroutine. The first reason stands.
func (c *connection) interrupt(why *CloseError) {
	c.mu.Lock()
	extra := c.extras()
	first, cancel := extra.verdict == nil, extra.cancel
	if first {
		extra.verdict = why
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
	var farewell []byte
	if c.tally[pump.Backend].Load() == 0 {
		farewell = farewellFor(why.Reason, c.plaintext)
	}
	c.closeWith(farewell, why)
}

func (c *connection) closeWith(farewell []byte, why *CloseError) {
	if farewell == nil {
		c.noteDropped(c.pair.Abort())
	}
	// First, so that a peer which redials at once finds its place free.
	c.finish(why)
	c.pair.Close(farewell)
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

// Ended implements [pump.Owner].
func (c *connection) Ended(ending pump.Ending, detail error, dropped uint64) {
	c.noteDropped(dropped)
	why := CloseError{Reason: endingReasons[ending]}
	if given, ok := errors.AsType[*CloseError](detail); ok {
		why = *given
	} else if c.stage == stageHello {
		why = *c.abandonedHello()
	} else if detail != nil {
		why.Detail = detail.Error()
	}
	c.finish(&why)
}

// PeerFinished implements [pump.Owner]. A peer may finish straight after its
// hello and still want the reply, so only a held one has given up.
func (c *connection) PeerFinished() {
	news := !c.setup.peerFinished
	c.setup.peerFinished = true
	switch {
	case c.stage == stageHello:
		c.closeWith(nil, c.abandonedHello())
	case c.stage == stageHeld:
		c.closeWith(nil, errGaveUp)
	case news && c.givingUp():
		c.pair.SetDeadline(c.dialTime())
	}
}

// Expired implements [pump.Owner].
func (c *connection) Expired() {
	switch c.stage {
	case stageHello:
		c.close(c.helloTimeout())
	case stageOpen:
		c.backend.Demote()
		c.close(c.backendSilent(c.backend))
	default:
		c.searchExpired()
	}
}

// recordOpen tells the record of a connection that is open, and of no other.
func (c *connection) recordOpen() {
	if info := c.info(); info.State == stageNames[stageOpen] {
		c.server.record.Opened(record.Conn(info))
	}
}

// finish accounts for the connection's end.
func (c *connection) finish(why *CloseError) {
	kind, level := record.Closed, slog.LevelInfo
	switch {
	case why.Reason == ReasonProbe:
		level = slog.LevelDebug
	case why.Reason == ReasonInternalError:
		level = slog.LevelError
	case why.Reason.Refusal():
		kind, level = record.Refused, slog.LevelWarn
	}
	c.server.record.Ended(c.counters, level, record.Event{Kind: kind, Conn: record.Conn(c.info()), Reason: string(why.Reason), Detail: why.Detail})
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
	c.stage = stageClosed
	c.reprieve()
	if c.admitted {
		c.server.gate.Release(c.peer.Addr())
	}
	if c.backend != nil {
		c.backend.Release()
	}
	c.mu.Unlock()
	if c.counters != nil {
		c.counters.Active.Add(-1)
	}
	c.server.unregister(c)
}

func (c *connection) endSetup() {
	if c.setup == nil {
		return
	}
	c.server.opening.Leave(&c.setup.openingSeat)
	c.endHold()
	*c.setup = setup{}
	setups.Put(c.setup)
	c.setup = nil
}
