package carrier

import (
	"errors"
	"net/netip"
	"sync"

	"golang.org/x/time/rate"
)

const (
	// Beyond either of these, a source must prove its address with a Retry
	// before the gateway spends memory or a signature on it.
	calmHandshakes    = 32
	calmHandshakeRate = 50

	maxHandshakes          = 1024
	maxHandshakesPerSource = 64
)

// ErrTooManyHandshakes refuses a handshake past the limits.
var ErrTooManyHandshakes = errors.New("too many handshakes are under way")

// gate bounds the handshakes of sources that have yet to show a certificate.
type gate struct {
	calm *rate.Limiter

	mu      sync.Mutex
	pending int
	// bySource counts proven addresses only, or a forger could fill a site's share.
	bySource map[netip.Prefix]int
}

func newGate() *gate {
	return &gate{calm: rate.NewLimiter(calmHandshakeRate, calmHandshakes), bySource: map[netip.Prefix]int{}}
}

func (g *gate) underLoad() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.pending >= calmHandshakes || !g.calm.Allow()
}

// enter takes a place for one handshake. leave may be called more than once.
func (g *gate) enter(addr netip.Addr, proven bool) (leave func(), err error) {
	var source netip.Prefix
	if proven {
		source = sourceOf(addr)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.pending >= maxHandshakes || g.bySource[source] >= maxHandshakesPerSource {
		return nil, ErrTooManyHandshakes
	}
	g.pending++
	g.bySource[source]++
	return sync.OnceFunc(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.pending--
		if g.bySource[source]--; g.bySource[source] == 0 {
			delete(g.bySource, source)
		}
	}), nil
}

// sourceOf returns the IPv4 address or the IPv6 /64.
func sourceOf(ip netip.Addr) netip.Prefix {
	return netip.PrefixFrom(ip, min(ip.BitLen(), 64)).Masked()
}
