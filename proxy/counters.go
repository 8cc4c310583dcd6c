package proxy

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/handover"
	"github.com/meshgate/meshgate/internal/pump"
)

// dialBounds are the upper bounds of the buckets of a route's dials. They are
// part of the hand-over format, which carries a count for each.
var dialBounds = [...]time.Duration{
	250 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 10 * time.Millisecond,
	25 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, time.Second, 5 * time.Second,
}

// routeCounters are one host's, whichever version of its route made them.
type routeCounters struct {
	Active, Held atomic.Int64
	Bytes        pump.Tally

	// mu guards the rest, which change once for a connection.
	mu     sync.Mutex
	closed map[Reason]uint64
	// dials has one more bucket than dialBounds, for what is above them all.
	dials    [len(dialBounds) + 1]uint64
	dialTime time.Duration
}

func (c *routeCounters) countClosed(reason Reason, n uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed == nil {
		c.closed = map[Reason]uint64{}
	}
	c.closed[reason] += n
}

// CountDial counts a dial that succeeded.
func (c *routeCounters) CountDial(took time.Duration) {
	bucket, _ := slices.BinarySearch(dialBounds[:], took)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dials[bucket]++
	c.dialTime += took
}

func (c *routeCounters) stats() RouteStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats := RouteStats{
		Active:         int(c.Active.Load()),
		Held:           int(c.Held.Load()),
		BytesToBackend: c.Bytes[pump.Peer].Load(),
		BytesToPeer:    c.Bytes[pump.Backend].Load(),
		Closed:         maps.Clone(c.closed),
		Dials:          Histogram{Sum: c.dialTime.Seconds(), Buckets: make(map[float64]uint64, len(dialBounds))},
	}
	for i, n := range c.dials {
		stats.Dials.Count += n
		if i < len(dialBounds) {
			stats.Dials.Buckets[dialBounds[i].Seconds()] = stats.Dials.Count
		}
	}
	return stats
}

func (c *routeCounters) export(host string) handover.Counters {
	c.mu.Lock()
	defer c.mu.Unlock()
	saved := handover.Counters{Host: host, Bytes: loadTally(&c.Bytes), DialBuckets: slices.Clone(c.dials[:]), DialTime: c.dialTime}
	for reason, n := range c.closed {
		saved.Closed = append(saved.Closed, handover.Closes{Reason: string(reason), Count: n})
	}
	return saved
}

func (c *routeCounters) restore(saved handover.Counters) {
	storeTally(&c.Bytes, saved.Bytes)
	for _, closes := range saved.Closed {
		c.countClosed(Reason(closes.Reason), closes.Count)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	copy(c.dials[:], saved.DialBuckets)
	c.dialTime = saved.DialTime
}

// retention is how long a removed route's counters stay after its last
// connection, so that a scrape sees how they ended.
const retention = 5 * time.Minute

// countersByRoute holds the counters of the routes that a peer has used. The others have
// none, so that routes which come and go leave nothing behind.
type countersByRoute struct {
	unrouted routeCounters

	mu         sync.Mutex
	configured func(host string) bool
	byHost     map[string]*routeCounters
	// removed holds when each route that is not configured was last in use.
	removed map[string]time.Time
}

// Route returns a host's counters, or for "" those of connections without a route.
func (r *countersByRoute) Route(host string) *routeCounters {
	if host == "" {
		return &r.unrouted
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byHost[host] == nil {
		r.byHost[host] = &routeCounters{}
	}
	if !r.configured(host) {
		r.removed[host] = time.Now()
	}
	return r.byHost[host]
}

// SetRoutes starts the retention of the routes that are no longer configured,
// and ends that of those which are back. It must come before they serve a peer.
func (r *countersByRoute) SetRoutes(configured func(host string) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.configured = configured
	for host := range r.byHost {
		if configured(host) {
			delete(r.removed, host)
		} else if _, known := r.removed[host]; !known {
			r.removed[host] = time.Now()
		}
	}
}

// Prune forgets the removed routes that nothing has used for a while.
func (r *countersByRoute) Prune(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for host, lastUsed := range r.removed {
		if r.byHost[host].Active.Load() > 0 {
			r.removed[host] = now
		} else if now.Sub(lastUsed) > retention {
			delete(r.removed, host)
			delete(r.byHost, host)
		}
	}
}

// Used returns the counters of each route that has some, by host.
func (r *countersByRoute) Used() map[string]*routeCounters {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.byHost)
}
