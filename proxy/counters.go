package proxy

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
)

// dialBounds is part of the hand-off format, which carries a count for each.
var dialBounds = [...]time.Duration{
	250 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 10 * time.Millisecond,
	25 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, time.Second, 5 * time.Second,
}

// routeCounters are one host's totals, whichever version of its route made them.
type routeCounters struct {
	active, held atomic.Int64
	bytes        pump.Tally

	mu     sync.Mutex
	closed map[Reason]uint64
	// dials has one more bucket than dialBounds, for what is above them all.
	dials    [len(dialBounds) + 1]uint64
	dialTime time.Duration
}

func (rc *routeCounters) countClosed(reason Reason, n uint64) {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	if rc.closed == nil {
		rc.closed = map[Reason]uint64{}
	}
	rc.closed[reason] += n
}

func (rc *routeCounters) countDial(took time.Duration) {
	bucket, _ := slices.BinarySearch(dialBounds[:], took)
	rc.mu.Lock()
	defer rc.mu.Unlock()
	rc.dials[bucket]++
	rc.dialTime += took
}

func (rc *routeCounters) stats() RouteStats {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	dials := Histogram{Sum: rc.dialTime.Seconds(), Buckets: make(map[float64]uint64, len(dialBounds))}
	for i, n := range rc.dials {
		if dials.Count += n; i < len(dialBounds) {
			dials.Buckets[dialBounds[i].Seconds()] = dials.Count
		}
	}
	return RouteStats{
		Active:         int(rc.active.Load()),
		Held:           int(rc.held.Load()),
		BytesToBackend: rc.bytes[pump.Peer].Load(),
		BytesToPeer:    rc.bytes[pump.Backend].Load(),
		Closed:         maps.Clone(rc.closed),
		Dials:          dials,
	}
}

// retention is how long a removed route's counters stay after its last
// connection, so that a scrape sees how they ended.
const retention = 5 * time.Minute

// counterSet holds the counters of the routes that a peer has used. The others
// have none, so that routes which come and go leave nothing behind.
type counterSet struct {
	unrouted routeCounters

	mu     sync.Mutex
	table  *table
	byHost map[string]*routeCounters
	// removed holds when each route that table lacks was last in use.
	removed map[string]time.Time
}

func (cs *counterSet) of(host string) *routeCounters {
	if host == "" {
		return &cs.unrouted
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.byHost[host] == nil {
		cs.byHost[host] = &routeCounters{}
	}
	if cs.table.byHost[host] == nil {
		cs.removed[host] = time.Now()
	}
	return cs.byHost[host]
}

// follow starts the retention of the routes that t lacks, and ends that of the
// ones it brings back. It must come before t serves a peer.
func (cs *counterSet) follow(t *table) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.table == nil {
		cs.byHost, cs.removed = map[string]*routeCounters{}, map[string]time.Time{}
	}
	cs.table = t
	for host := range cs.byHost {
		if t.byHost[host] != nil {
			delete(cs.removed, host)
		} else if _, known := cs.removed[host]; !known {
			cs.removed[host] = time.Now()
		}
	}
}

// prune forgets the removed routes that nothing has used for a while.
func (cs *counterSet) prune(now time.Time) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for host, lastUsed := range cs.removed {
		if cs.byHost[host].active.Load() > 0 {
			cs.removed[host] = now
		} else if now.Sub(lastUsed) > retention {
			delete(cs.removed, host)
			delete(cs.byHost, host)
		}
	}
}

func (cs *counterSet) all() map[string]*routeCounters {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return maps.Clone(cs.byHost)
}

// Stats returns a snapshot of the routes and counters.
func (s *Server) Stats() Stats {
	stats := Stats{
		Unrouted: s.counters.unrouted.stats().Closed,
		Refusals: s.journal.recentRefusals(),
		Opening:  s.opening.Size().Count,
	}
	stats.Admitted, stats.MaxConnections = s.gate.Usage()
	table, used := s.table.Load(), s.counters.all()
	var untouched routeCounters
	for host, r := range table.byHost {
		entry := cmp.Or(used[host], &untouched).stats()
		entry.Host, entry.Source, entry.Terminated, entry.Backends = host, r.Source, r.Handler != nil, r.backendStats()
		stats.Routes = append(stats.Routes, entry)
	}
	for host, counters := range used {
		if table.byHost[host] == nil {
			entry := counters.stats()
			entry.Host, entry.Removed = host, true
			stats.Routes = append(stats.Routes, entry)
		}
	}
	slices.SortFunc(stats.Routes, func(a, b RouteStats) int { return strings.Compare(a.Host, b.Host) })
	return stats
}

func (r *route) backendStats() []BackendStats {
	stats := make([]BackendStats, len(r.backends))
	for i, b := range r.backends {
		stats[i] = BackendStats{Address: b.Address, Up: b.Up(), Active: b.Active()}
		if err := b.LastError(); err != nil {
			stats[i].LastError = describeDialError(err)
		}
	}
	return stats
}
