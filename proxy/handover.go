package proxy

import (
	"errors"
	"slices"
	"time"

	"github.com/meshgate/meshgate/internal/activity"
	"github.com/meshgate/meshgate/internal/handover"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/proxy/internal/backend"
)

// CanMove says why [Server.Freeze] and [Server.Restore] cannot work, or returns nil.
func (s *Server) CanMove() error {
	if s.tuned == nil {
		return errors.New("the portable engine cannot hand connections over")
	}
	return nil
}

// Freeze stops all traffic, and describes the counters, the backends' health and every
// passthrough connection, whatever its stage, for another process's [Server.Restore].
//
// If they have moved, thaw lets the connections go unharmed and closes the listeners.
// Those with a [Handler] stay, until [Server.Shutdown]. If not, it must be certain that
// the other process will never use them; the server then carries on with nothing lost.
func (s *Server) Freeze() (snapshot handover.Snapshot, thaw func(moved bool), err error) {
	if err := s.CanMove(); err != nil {
		return snapshot, nil, err
	}
	s.control.Lock()
	if s.stage != serving || s.handedOver {
		s.control.Unlock()
		return snapshot, nil, errors.New("the server is not serving")
	}
	var frozen []*connection
	snapshot.Connections = make([]handover.Connection, 0, len(s.snapshot())) // Growing it is slow.
	thawEngine, err := s.tuned.Freeze(func(pair pump.Frozen) {
		c := pair.Owner.(*connection)
		frozen = append(frozen, c)
		snapshot.Connections = append(snapshot.Connections, c.export(pair))
	})
	if err != nil {
		s.control.Unlock()
		return snapshot, nil, err
	}
	snapshot.LastID, snapshot.Backends = s.lastID.Load(), s.backends.Export()
	snapshot.Counters = append(snapshot.Counters, s.record.unrouted.export(""))
	for host, counters := range s.record.Used() {
		snapshot.Counters = append(snapshot.Counters, counters.export(host))
	}
	return snapshot, func(moved bool) {
		defer s.control.Unlock()
		if moved {
			s.handedOver = true
			s.closeListeners()
			for _, c := range frozen {
				c.release()
			}
		}
		thawEngine(moved)
	}, nil
}

// Restore rebuilds what another process's [Server.Freeze] described, and does no I/O on
// the connections. Call it after [Server.Apply] and before [Server.Start]. To give up,
// call [Server.Close], which leaves the connections unharmed in the other process.
func (s *Server) Restore(snapshot handover.Snapshot) error {
	if err := s.CanMove(); err != nil {
		return err
	}
	s.control.Lock()
	defer s.control.Unlock()
	if s.stage != standingBy {
		return errors.New("the server has already started")
	}
	s.lastID.Store(snapshot.LastID)
	for _, saved := range snapshot.Counters {
		s.record.Route(saved.Host).restore(saved)
	}
	s.backends.Restore(snapshot.Backends)
	saved := snapshot.Connections
	frozen := make([]pump.Frozen, len(saved))
	for i := range saved {
		frozen[i].State = saved[i].Pair
		copy(frozen[i].Sockets[:], saved[i].Sockets())
	}
	return s.tuned.Adopt(frozen, func(i int, pair pump.Pair) pump.Owner { return s.restore(pair, &saved[i]) })
}

func (c *connection) export(pair pump.Frozen) handover.Connection {
	c.mu.Lock()
	defer c.mu.Unlock()
	saved := handover.Connection{
		ID:              c.id,
		StartedUnixNano: c.started.UnixNano(),
		Peer:            c.peer,
		SNI:             c.sni,
		Bytes:           loadTally(&c.tally),
		Plaintext:       c.plaintext,
		Pair:            pair.State,
	}
	copy(saved.Sockets(), pair.Sockets[:])
	if c.route != nil {
		saved.Route = c.route.Host
	}
	if c.extra != nil {
		saved.Dialed = c.extra.dialed
	}
	if origin := c.origin(); origin != nil {
		saved.LinkKey, saved.Transport, saved.Site = c.extra.link.key, origin.Transport, origin.Site
	}
	if d := c.drainFor(byConfig); d != nil {
		saved.DoomedFor = max(time.Since(d.since), 1)
	}
	if c.stage == stageOpen {
		saved.Backend, saved.BackendLocal = c.backend.Address, c.backendLocal
		meter := c.meter.Save(c.Moved(), c.updates())
		saved.Activity, saved.Answered = c.activity(), meter.Answered
		saved.UpdateRate, saved.PollRate = meter.UsualDown, meter.UsualUp
		return saved
	}
	saved.AwaitsRoutes = c.awaitsRoutes
	saved.AwaitsProxyHeader, saved.TrustForwardedFrom = c.setup.awaitsProxyHeader, c.setup.trustForwardedFrom
	if since := c.setup.search.heldSince; !since.IsZero() {
		saved.HeldFor = max(time.Since(since), 1)
	}
	return saved
}

// restore rebuilds a connection around an adopted pair. Limits do not apply:
// it is already in.
func (s *Server) restore(pair pump.Pair, saved *handover.Connection) *connection {
	// Subtracting from now gives the start a monotonic reading again.
	now := time.Now()
	c := s.newConnection(pair, saved.ID, saved.Peer, now.Add(-now.Sub(time.Unix(0, saved.StartedUnixNano))))
	c.sni, c.plaintext = saved.SNI, saved.Plaintext
	storeTally(&c.tally, saved.Bytes)
	c.setup.received = len(saved.Pair.Pending[pump.Peer])
	if saved.Dialed.IsValid() {
		c.extras().dialed = saved.Dialed
	}
	if saved.LinkKey != "" {
		was := ConnInfo{Peer: saved.Peer, Transport: saved.Transport, Site: saved.Site}
		c.becomeLink(&resumable{key: saved.LinkKey, origin: Origin{ConnInfo: was}})
	}
	if saved.Route == "" {
		c.setup.awaitsProxyHeader, c.setup.trustForwardedFrom = saved.AwaitsProxyHeader, saved.TrustForwardedFrom
		c.awaitsRoutes = saved.AwaitsRoutes && c.setup.received > 0
		s.opening.Push(&c.setup.openingEntry, c.setup.received)
	} else {
		c.restoreRouted(saved, now)
	}
	s.register(c)
	c.review()
	return c
}

func (c *connection) restoreRouted(saved *handover.Connection, now time.Time) {
	s, table := c.server, c.server.table.Load()
	r := table.byHost[saved.Route]
	if r == nil {
		r = &route{Route: Route{Host: saved.Route}}
	}
	s.gate.Readmit(c.peer.Addr())
	c.mu.Lock()
	c.bind(r)
	c.admitted, c.stage = true, stageHeld
	if c.sni == r.Host {
		c.sni = r.Host // Shared, where a copy would cost each connection.
	}
	if saved.DoomedFor > 0 {
		// The review that follows gives the true reason, or calls the drain off.
		c.startConfigDrain(&CloseError{Reason: ReasonRouteRemoved}, now.Add(-saved.DoomedFor))
	}
	if saved.Pair.Forwarding {
		c.stage, c.backend, c.backendLocal = stageOpen, s.backendAt(r, saved.Backend), saved.BackendLocal
		c.backend.Acquire()
		meter := activity.Saved{UsualUp: saved.PollRate, UsualDown: saved.UpdateRate, Answered: saved.Answered}
		c.meter = activity.Resume(c.Moved(), saved.Activity, meter)
	}
	c.mu.Unlock()

	if saved.Pair.Forwarding {
		c.endSetup()
		c.setPrompt()
		return
	}
	if saved.HeldFor > 0 && c.setup.search.hold(r) == nil {
		c.setup.search.heldSince = now.Add(-saved.HeldFor)
	}
	c.wake()
}

func (s *Server) backendAt(r *route, address string) *backend.Backend {
	if at := slices.IndexFunc(r.backends, func(b *backend.Backend) bool { return b.Address == address }); at >= 0 {
		return r.backends[at]
	}
	return s.backends.Unlisted(address)
}

func loadTally(tally *pump.Tally) [2]uint64 {
	return [2]uint64{tally[pump.Peer].Load(), tally[pump.Backend].Load()}
}

func storeTally(tally *pump.Tally, bytes [2]uint64) {
	tally[pump.Peer].Store(bytes[pump.Peer])
	tally[pump.Backend].Store(bytes[pump.Backend])
}
