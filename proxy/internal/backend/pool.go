package backend

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// probeInterval applies while peers are held; otherwise only every
	// calmProbeEvery-th probe is made.
	probeInterval  = 200 * time.Millisecond
	calmProbeEvery = 4
	// maxProbeTime bounds the probes that overlap on a black-holed backend.
	maxProbeTime = 2 * time.Second
)

// Options connects a pool to its user. None of the functions may block.
type Options struct {
	Resolver *net.Resolver
	Dial     func(context.Context, netip.AddrPort) (net.Conn, error)
	// Changed reports that a backend went down, or with a nil error, came up.
	Changed func(*Backend, error)
	// Awaited reports whether any peer is held.
	Awaited func() bool
}

// Pool keeps each backend's state from one set of routes to the next.
type Pool struct {
	Options
	ctx     context.Context
	cancel  context.CancelFunc
	probing sync.WaitGroup
	timeout atomic.Int64

	mu       sync.Mutex
	backends map[string]*Backend
}

// NewPool returns an empty pool.
func NewPool(options Options) *Pool {
	p := &Pool{Options: options}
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
		if next[address] != nil {
			continue
		}
		if next[address] = p.backends[address]; next[address] == nil {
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
	p.probing.Wait()
}

func (p *Pool) dialTimeout() time.Duration { return time.Duration(p.timeout.Load()) }

// startProbing begins each probe on time, even if earlier ones still wait for
// an answer, so that a black-holed backend's return is seen as quickly.
func (p *Pool) startProbing(b *Backend) context.CancelFunc {
	ctx, cancel := context.WithCancel(p.ctx)
	p.probing.Go(func() {
		ticker := time.NewTicker(probeInterval)
		defer ticker.Stop()
		for tick := 1; ; tick++ {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			if tick%calmProbeEvery == 0 || p.Awaited() {
				p.probing.Go(func() { p.probe(ctx, b) })
			}
		}
	})
	return cancel
}

func (p *Pool) probe(ctx context.Context, b *Backend) {
	addrs, _ := b.Resolve(ctx)
	for _, addr := range addrs {
		dialCtx, cancel := context.WithTimeout(ctx, min(p.dialTimeout(), maxProbeTime))
		conn, err := p.Dial(dialCtx, addr)
		cancel()
		if err == nil {
			conn.Close()
			b.Succeeded(addr)
			return
		}
	}
}
