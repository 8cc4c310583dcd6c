package tunnel

import (
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
)

const (
	maxTunnels = 10_000
	// staleAfter is the silence after which a tunnel gives way to a newer one.
	staleAfter = 2*heartbeat + time.Second
)

var (
	errGatewayFull    = fmt.Errorf("the gateway is at its limit of %d tunnels", maxTunnels)
	errTooManyTunnels = fmt.Errorf("the site is at its limit of %d tunnels; give each site a certificate of its own", maxTunnelsPerSite)
)

// roster holds the gateway's tunnels by the name of their site.
type roster struct {
	mu      sync.Mutex
	sites   map[string]*rosterEntry
	tunnels int
	closed  bool
}

type rosterEntry struct {
	quota   quota
	tunnels []*inbound
}

// join gives t its link. A site at its limit loses a stale tunnel, such as one
// whose process was killed; the caller must close it.
func (r *roster) join(t *inbound, conn *quic.Conn, control *quic.Stream) (stale *inbound, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry := r.sites[t.site]
	switch {
	case r.closed:
		return nil, net.ErrClosed
	case entry != nil && len(entry.tunnels) >= maxTunnelsPerSite:
		i := slices.IndexFunc(entry.tunnels, (*inbound).isStale)
		if i < 0 {
			return nil, errTooManyTunnels
		}
		stale = entry.tunnels[i]
		entry.tunnels = slices.Delete(entry.tunnels, i, i+1)
		r.tunnels--
	case r.tunnels >= maxTunnels:
		return nil, errGatewayFull
	case entry == nil:
		entry = &rosterEntry{}
		r.sites[t.site] = entry
	}
	t.link = newLink(conn, control, &entry.quota)
	entry.tunnels = append(entry.tunnels, t)
	r.tunnels++
	return stale, nil
}

func (r *roster) leave(t *inbound) {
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

func (r *roster) open() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sites, r.closed = map[string]*rosterEntry{}, false
}

// close turns newcomers away and returns the tunnels.
func (r *roster) close() []*inbound {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	var all []*inbound
	for _, entry := range r.sites {
		all = append(all, entry.tunnels...)
	}
	return all
}

type census struct {
	sites, tunnels, streams float64
}

func (r *roster) census() census {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := census{sites: float64(len(r.sites)), tunnels: float64(r.tunnels)}
	for _, entry := range r.sites {
		c.streams += float64(entry.quota.streams.Load())
	}
	return c
}
