package backend

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Options connects a pool to its user.
type Options struct {
	// Lookup is [net.Resolver.LookupNetIP].
	Lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
	Dial   func(context.Context, netip.AddrPort) (net.Conn, error)
	// Changed reports that a backend went down, or with a nil error, came up. It must not block.
	Changed func(*Backend, error)
	// Awaited reports whether any peer is held.
	Awaited func() bool
	// Probes and Lookups bound how many of each run at once. Lookups applies
	// twice: to the backends that are up, and to those that are down.
	Probes, Lookups int
}

// Pool keeps each backend's state from one set of routes to the next.
type Pool struct {
	Options
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	timeout atomic.Int64
	// Look-ups for backends that are down queue apart, so that they never
	// delay those of a healthy route.
	probes, upLookups, downLookups slots

	mu       sync.Mutex
	backends map[string]*Backend
}

// NewPool returns an empty pool.
func NewPool(options Options) *Pool {
	p := &Pool{
		Options:     options,
		probes:      make(slots, max(options.Probes, 1)),
		upLookups:   make(slots, max(options.Lookups, 1)),
		downLookups: make(slots, max(options.Lookups, 1)),
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// Update makes the canonical addresses the pool's whole set, and returns their
// backends by address. The map must not be changed.
func (p *Pool) Update(addresses []string, dialTimeout time.Duration) map[string]*Backend {
	p.timeout.Store(int64(dialTimeout))
	p.mu.Lock()
	defer p.mu.Unlock()
	next := make(map[string]*Backend, len(p.backends))
	for _, address := range addresses {
		next[address] = cmp.Or(next[address], p.backends[address])
		if next[address] == nil {
			next[address] = newBackend(p, address)
		}
	}
	for address, b := range p.backends {
		if next[address] == nil {
			b.retire()
		}
	}
	p.backends = next
	return next
}

// Unlisted returns a backend that no route names, for a connection that still uses it.
func (p *Pool) Unlisted(address string) *Backend {
	b := newBackend(p, address)
	b.retired = true
	return b
}

// Close ends all probes and look-ups.
func (p *Pool) Close() {
	p.Update(nil, p.dialTimeout())
	p.cancel()
	p.running.Wait()
}

func (p *Pool) dialTimeout() time.Duration { return time.Duration(p.timeout.Load()) }

// slots bounds the work that holds descriptors. Those who wait are served in order.
type slots chan struct{}

// acquire reports false if ctx ends first.
func (s slots) acquire(ctx context.Context) bool {
	select {
	case s <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (s slots) release() { <-s }

func (s slots) scarce() bool { return len(s) > cap(s)/2 }

// Choose returns the best backend that is not among those tried, or nil. Those
// that are up come first, in order, or least busy first if leastBusy is set.
func Choose(backends, tried []*Backend, leastBusy bool) *Backend {
	if len(backends) == 1 && len(tried) == 0 {
		return backends[0]
	}
	var best *Backend
	var bestRank int
	for _, b := range backends {
		if slices.Contains(tried, b) {
			continue
		}
		rank := b.rank()
		if best == nil || rank < bestRank || leastBusy && rank == bestRank && b.Active() < best.Active() {
			best, bestRank = b, rank
		}
	}
	return best
}
