package proxy

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/meshgate/meshgate/internal/activity"
	"github.com/meshgate/meshgate/internal/fdstream"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/proxy/internal/backend"
	"github.com/meshgate/meshgate/proxy/internal/handoff"
)

var errImmovable = fmt.Errorf("only the tuned engine on Linux can move connections: %w", errors.ErrUnsupported)

// mover is the hand-off for this module's packages. See [hiddenServer].
type mover struct {
	*Server
	precopy *precopy // nil unless there was one
}

// HandOff moves every accepted passthrough connection, whatever its stage, and
// the counters and backend health to a process that calls [Server.TakeOver] on
// the other end of a Unix stream socket. It returns how many connections moved.
//
// Traffic stands still while HandOff writes to socket and calls commit, so give
// it a deadline. Commit must wait until the other process has everything, and
// then tell it to go on. If it fails, it must first make sure that the other
// process never will; the server then carries on with nothing lost.
//
// On success the listeners are closed too. Connections with a [Handler] and
// those from [Server.ServeConn] stay, until [Server.Shutdown].
func (s *Server) HandOff(socket *net.UnixConn, commit func() error) (moved int, err error) {
	return mover{Server: s}.Save(fdstream.Over(socket), commit)
}

// Save is [Server.HandOff] over any stream that carries descriptors, such as
// one that rests in systemd's store until the next process starts.
func (s mover) Save(stream fdstream.Stream, commit func() error) (moved int, err error) {
	s.control.Lock()
	defer s.control.Unlock()
	if err := s.canSave(); err != nil {
		return 0, err
	}
	var all []*connection
	var whole []handoff.Connection
	if s.precopy == nil {
		whole = make([]handoff.Connection, 0, len(s.snapshot())) // Growing it is slow.
	}
	thaw, err := s.tuned.Freeze(func(pair pump.Frozen) {
		c := pair.Owner.(*connection)
		if all = append(all, c); s.precopy == nil || !s.precopy.noteProgress(c, &pair.State) {
			whole = append(whole, c.export(pair))
		}
	})
	if err != nil {
		return 0, err
	}
	if err = s.write(stream, whole); err == nil {
		err = commit()
	}
	if err != nil {
		thaw(false)
		return 0, err
	}
	s.handedOff = true
	s.closeListeners()
	for _, c := range all {
		c.release()
	}
	thaw(true)
	return len(all), nil
}

func (s mover) canSave() error {
	switch {
	case s.tuned == nil:
		return errImmovable
	case s.stage != serving || s.handedOff:
		return errors.New("the server is not serving")
	}
	return nil
}

func (s mover) write(stream fdstream.Stream, whole []handoff.Connection) error {
	if s.precopy != nil {
		if err := s.precopy.progress.Send(stream); err != nil {
			return err
		}
	}
	return handoff.Write(stream, handoff.Snapshot{LastID: s.lastID.Load(), Counters: s.exportCounters(), Backends: s.backends.Export(), Connections: whole})
}

// TakeOver receives what [Server.HandOff] writes to socket, and returns how many
// connections came. Call it after [Server.Apply] and before [Server.Start].
//
// It does no I/O on the connections. Commit must tell the other process that
// everything has arrived, and wait for its word. If TakeOver fails, call
// [Server.Close], which leaves the connections unharmed in the other process.
func (s *Server) TakeOver(socket *net.UnixConn, commit func() error) (int, error) {
	return mover{Server: s}.Load(fdstream.Over(socket), commit)
}

// Load is [Server.TakeOver] for what Save wrote.
func (s mover) Load(stream fdstream.Stream, commit func() error) (int, error) {
	s.control.Lock()
	defer s.control.Unlock()
	if err := s.canLoad(); err != nil {
		return 0, err
	}
	var precopied int
	if s.precopy != nil {
		var err error
		if precopied, err = s.receiveProgress(stream); err != nil {
			return 0, fmt.Errorf("reading the hand-off: %w", err)
		}
	}
	snapshot, err := handoff.Read(stream)
	if err != nil {
		return 0, fmt.Errorf("reading the hand-off: %w", err)
	}
	s.lastID.Store(snapshot.LastID)
	s.restoreCounters(snapshot.Counters)
	s.backends.Restore(snapshot.Backends)
	if _, err = s.adopt(snapshot.Connections); err == nil {
		err = commit()
	}
	if err != nil {
		return 0, err
	}
	return precopied + len(snapshot.Connections), nil
}

func (s mover) canLoad() error {
	switch {
	case s.tuned == nil:
		return errImmovable
	case s.stage != standingBy:
		return errors.New("the server has already started")
	}
	return nil
}

func (s *Server) adopt(saved []handoff.Connection) ([]*connection, error) {
	frozen, adopted := make([]pump.Frozen, len(saved)), make([]*connection, len(saved))
	for i := range saved {
		frozen[i] = pump.Frozen{State: loadPair(&saved[i].Pair), Sockets: saved[i].Sockets()}
	}
	return adopted, s.tuned.Adopt(frozen, func(i int, pair pump.Pair) pump.Owner {
		adopted[i] = s.restore(pair, &saved[i])
		return adopted[i]
	})
}

func (c *connection) export(pair pump.Frozen) handoff.Connection {
	c.mu.Lock()
	defer c.mu.Unlock()
	saved := handoff.Connection{
		ID:              c.id,
		StartedUnixNano: c.started.UnixNano(),
		Peer:            c.peer,
		SNI:             c.sni,
		Bytes:           loadTally(&c.tally),
		Plaintext:       c.plaintext,
		Pair:            savePair(&pair.State),
	}
	saved.SetSockets(pair.Sockets)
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
		saved.Activity, saved.UpdateRate = c.activity(), c.meter.Updates()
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
func (s *Server) restore(pair pump.Pair, saved *handoff.Connection) *connection {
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
		c.becomeLink(&resumable{key: saved.LinkKey, origin: Origin{Peer: saved.Peer, Transport: saved.Transport, Site: saved.Site}})
	}
	if saved.Route == "" {
		c.setup.awaitsProxyHeader, c.setup.trustForwardedFrom = saved.AwaitsProxyHeader, saved.TrustForwardedFrom
		c.awaitsRoutes = saved.AwaitsRoutes && c.setup.received > 0
		s.opening.Push(&c.setup.openingEntry)
		s.opening.SetBytes(&c.setup.openingEntry, c.setup.received)
	} else {
		c.restoreRouted(saved, now)
	}
	s.register(c)
	c.review()
	return c
}

func (c *connection) restoreRouted(saved *handoff.Connection, now time.Time) {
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
		c.startDrain(byConfig, &CloseError{Reason: ReasonRouteRemoved}, now.Add(-saved.DoomedFor), table.timeouts.Drain)
	}
	if saved.Pair.Forwarding {
		c.stage, c.backend, c.backendLocal = stageOpen, s.backendAt(r, saved.Backend), saved.BackendLocal
		c.backend.Acquire()
		c.meter = activity.Resume(c.moved(), saved.Activity, saved.UpdateRate)
	}
	c.mu.Unlock()

	if saved.Pair.Forwarding {
		c.endSetup()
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

func (s *Server) exportCounters() (exported []handoff.Counters) {
	used := s.record.Used()
	used[""] = s.record.Route("")
	for host, counters := range used {
		totals := counters.Totals()
		saved := handoff.Counters{Host: host, Bytes: loadTally(&counters.Bytes), DialBuckets: totals.Dials[:], DialTime: totals.DialTime}
		for reason, n := range totals.Closed {
			saved.Closed = append(saved.Closed, handoff.Closes{Reason: reason, Count: n})
		}
		exported = append(exported, saved)
	}
	return exported
}

func (s *Server) restoreCounters(all []handoff.Counters) {
	for _, saved := range all {
		totals := routeTotals{Closed: map[string]uint64{}, DialTime: saved.DialTime}
		copy(totals.Dials[:], saved.DialBuckets)
		for _, closes := range saved.Closed {
			totals.Closed[closes.Reason] += closes.Count
		}
		counters := s.record.Route(saved.Host)
		counters.SetTotals(totals)
		storeTally(&counters.Bytes, saved.Bytes)
	}
}

func savePair(p *pump.State) handoff.Pair {
	return handoff.Pair{
		Paused: p.Paused, Forwarding: p.Forwarding, Pending: p.Pending, Uncounted: p.Uncounted,
		Finished: p.Finished, Broken: p.Broken, Ending: uint8(p.Ending), Silence: p.Silence, DeadlineIn: p.DeadlineIn,
		Discarded: p.Discarded,
	}
}

func loadPair(p *handoff.Pair) pump.State {
	return pump.State{
		Paused: p.Paused, Forwarding: p.Forwarding, Pending: p.Pending, Uncounted: p.Uncounted,
		Finished: p.Finished, Broken: p.Broken, Ending: pump.Ending(p.Ending), Silence: p.Silence, DeadlineIn: p.DeadlineIn,
		Discarded: p.Discarded,
	}
}

func loadTally(tally *pump.Tally) [2]uint64 {
	return [2]uint64{tally[pump.Peer].Load(), tally[pump.Backend].Load()}
}

func storeTally(tally *pump.Tally, bytes [2]uint64) {
	tally[pump.Peer].Store(bytes[pump.Peer])
	tally[pump.Backend].Store(bytes[pump.Backend])
}
