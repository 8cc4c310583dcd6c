package record

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
)

// DialBounds are the upper bounds of the buckets of [Totals.Dials]. They are
// part of the hand-off format, which carries a count for each.
var DialBounds = [...]time.Duration{
	250 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 10 * time.Millisecond,
	25 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, time.Second, 5 * time.Second,
}

// Counters are one host's, whichever version of its route made them.
type Counters struct {
	Active, Held atomic.Int64
	Bytes        pump.Tally

	mu     sync.Mutex
	totals Totals
}

// Totals are the counters that change once for a connection.
type Totals struct {
	// Closed counts ends by their reason.
	Closed map[string]uint64
	// Dials has one more bucket than DialBounds, for what is above them all.
	Dials    [len(DialBounds) + 1]uint64
	DialTime time.Duration
}

func (c *Counters) countClosed(reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.totals.Closed == nil {
		c.totals.Closed = map[string]uint64{}
	}
	c.totals.Closed[reason]++
}

// CountDial counts a dial that succeeded.
func (c *Counters) CountDial(took time.Duration) {
	bucket, _ := slices.BinarySearch(DialBounds[:], took)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.totals.Dials[bucket]++
	c.totals.DialTime += took
}

// Totals returns a copy.
func (c *Counters) Totals() Totals {
	c.mu.Lock()
	defer c.mu.Unlock()
	totals := c.totals
	totals.Closed = maps.Clone(totals.Closed)
	return totals
}

// SetTotals takes over the totals of an earlier process.
func (c *Counters) SetTotals(totals Totals) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.totals = totals
}

// Retention is how long a removed route's counters stay after its last
// connection, so that a scrape sees how they ended.
const Retention = 5 * time.Minute

// Routes holds the counters of the routes that a peer has used. The others have
// none, so that routes which come and go leave nothing behind.
type Routes struct {
	unrouted Counters

	mu         sync.Mutex
	configured func(host string) bool
	byHost     map[string]*Counters
	// removed holds when each route that is not configured was last in use.
	removed map[string]time.Time
}

// Route returns a host's counters, or for "" those of connections without a route.
func (r *Routes) Route(host string) *Counters {
	if host == "" {
		return &r.unrouted
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byHost[host] == nil {
		r.byHost[host] = &Counters{}
	}
	if !r.configured(host) {
		r.removed[host] = time.Now()
	}
	return r.byHost[host]
}

// SetRoutes starts the retention of the routes that are no longer configured,
// and ends that of those which are back. It must come before they serve a peer.
func (r *Routes) SetRoutes(configured func(host string) bool) {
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
func (r *Routes) Prune(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for host, lastUsed := range r.removed {
		if r.byHost[host].Active.Load() > 0 {
			r.removed[host] = now
		} else if now.Sub(lastUsed) > Retention {
			delete(r.removed, host)
			delete(r.byHost, host)
		}
	}
}

// Used returns the counters of each route that has some, by host.
func (r *Routes) Used() map[string]*Counters {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.byHost)
}
