// Package limit decides how many connections get in, and keeps the state that
// this takes within bounds.
package limit

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/resource"
)

// maxRateSources bounds each of the two generations of rate state. Past it the
// oldest is forgotten early, which errs toward letting peers in.
const maxRateSources = 1 << 16

// Rules are the limits in force. Zero means none, except for Total.
type Rules struct {
	Total, PerSource, NewPerSource int
	// Fits, if set, returns how many connections the descriptors have room for now.
	Fits func() int
}

// Gate counts admitted connections. The zero value admits none until SetRules.
type Gate struct {
	mu       sync.Mutex
	rules    Rules
	admitted int
	bySource map[resource.Source]int32
	// recent and older hold the time at which each source's allowance is whole
	// again. That is at most a second away, so whole generations expire at once.
	recent, older map[resource.Source]time.Time
	rotatedAt     time.Time
}

// SetRules leaves the connections that are already in alone.
func (g *Gate) SetRules(rules Rules) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.rules = rules
}

// Usage returns the number of admitted connections and its limit.
func (g *Gate) Usage() (admitted, total int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.admitted, g.rules.Total
}

// Arrive charges a new connection to its source's rate, and checks that Admit
// would succeed now.
func (g *Gate) Arrive(addr netip.Addr, now time.Time) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	from := resource.SourceOf(addr)
	if err := g.checkLimits(from); err != nil || g.rules.NewPerSource == 0 {
		return err
	}
	if now.Sub(g.rotatedAt) >= time.Second || len(g.recent) >= maxRateSources {
		g.older = g.recent
		g.recent = map[resource.Source]time.Time{}
		g.rotatedAt = now
	}
	whole, known := g.recent[from]
	if !known {
		whole = g.older[from]
	}
	debt := max(whole.Sub(now), 0) + time.Second/time.Duration(g.rules.NewPerSource)
	if debt > time.Second {
		return fmt.Errorf("the source is over new_connections_per_source (%d a second)", g.rules.NewPerSource)
	}
	g.recent[from] = now.Add(debt)
	return nil
}

// Admit takes a place until Release.
func (g *Gate) Admit(addr netip.Addr) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.checkLimits(resource.SourceOf(addr)); err != nil {
		return err
	}
	g.add(resource.SourceOf(addr), 1)
	return nil
}

// Readmit takes a place whatever the limits, for a connection that is already in.
func (g *Gate) Readmit(addr netip.Addr) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.add(resource.SourceOf(addr), 1)
}

// Release gives a place back.
func (g *Gate) Release(addr netip.Addr) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.add(resource.SourceOf(addr), -1)
}

func (g *Gate) checkLimits(from resource.Source) error {
	if g.admitted >= g.rules.Total {
		return fmt.Errorf("the gateway is at max_connections (%d)", g.rules.Total)
	}
	if g.rules.Fits != nil && g.admitted >= g.rules.Fits() {
		return errors.New("the gateway and its tunnel are at the limit on open files; raise it (ulimit -n, LimitNOFILE)")
	}
	if g.rules.PerSource > 0 && int(g.bySource[from]) >= g.rules.PerSource {
		return fmt.Errorf("the source is at max_connections_per_source (%d)", g.rules.PerSource)
	}
	return nil
}

func (g *Gate) add(from resource.Source, delta int32) {
	if g.bySource == nil {
		g.bySource = map[resource.Source]int32{}
	}
	g.admitted += int(delta)
	g.bySource[from] += delta
	if g.bySource[from] == 0 {
		delete(g.bySource, from)
	}
}
