package gateway

import (
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

const (
	maxTunnels        = 10_000
	maxTunnelsPerSite = 4
	// staleAfter is the silence after which a tunnel gives way to a newer one.
	staleAfter = 2*carrier.Heartbeat + time.Second
)

var (
	errGatewayFull    = fmt.Errorf("the gateway is at its limit of %d tunnels", maxTunnels)
	errTooManyTunnels = fmt.Errorf("the site is at its limit of %d tunnels; give each site a certificate of its own", maxTunnelsPerSite)
)

// registry holds the gateway's tunnels by the name of their site.
type registry struct {
	mu      sync.Mutex
	sites   map[string]*siteEntry
	tunnels int
	closed  bool
}

type siteEntry struct {
	quota   carrier.Quota
	tunnels []*inbound
}

// add admits t, and returns its site's quota. A site at its limit loses a stale tunnel, such as one
// whose process was killed; the caller must close it.
func (r *registry) add(t *inbound) (quota *carrier.Quota, stale *inbound, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry := r.sites[t.site]
	switch {
	case r.closed:
		return nil, nil, net.ErrClosed
	case entry != nil && len(entry.tunnels) >= maxTunnelsPerSite:
		i := slices.IndexFunc(entry.tunnels, (*inbound).isStale)
		if i < 0 {
			return nil, nil, errTooManyTunnels
		}
		stale = entry.tunnels[i]
		entry.tunnels = slices.Delete(entry.tunnels, i, i+1)
		r.tunnels--
	case r.tunnels >= maxTunnels:
		return nil, nil, errGatewayFull
	case entry == nil:
		entry = &siteEntry{}
		r.sites[t.site] = entry
	}
	entry.tunnels = append(entry.tunnels, t)
	r.tunnels++
	return &entry.quota, stale, nil
}

func (r *registry) remove(t *inbound) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry := r.sites[t.site]
	if entry == nil || !slices.Contains(entry.tunnels, t) {
		return
	}
	entry.tunnels = slices.DeleteFunc(entry.tunnels, func(other *inbound) bool { return other == t })
	r.tunnels--
	if len(entry.tunnels) == 0 {
		delete(r.sites, t.site)
	}
}

func (r *registry) open() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sites, r.closed = map[string]*siteEntry{}, false
}

// close turns newcomers away and returns the tunnels.
func (r *registry) close() []*inbound {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	var all []*inbound
	for _, entry := range r.sites {
		all = append(all, entry.tunnels...)
	}
	return all
}

type counts struct {
	sites, tunnels, streams float64
}

func (r *registry) count() counts {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := counts{sites: float64(len(r.sites)), tunnels: float64(r.tunnels)}
	for _, entry := range r.sites {
		c.streams += float64(entry.quota.Streams())
	}
	return c
}
