package gateway

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

const (
	maxTunnels = 10_000
	// A tunnel that is retired, silent or vacant does not count against
	// maxTunnelsPerSite: its site may have lost it without the gateway hearing so.
	// Only a vacant one ever gives way, as the others may hold live connections.
	maxTunnelsPerSite, maxWithSilent = 4, 64
	// silentAfter is more than two heartbeats of any release.
	silentAfter = 5 * time.Second
)

var (
	errGatewayFull    = fmt.Errorf("the gateway is at its limit of %d tunnels", maxTunnels)
	errNoSockets      = errors.New("the tunnel has used its share of the limit on open files")
	errTooManyTunnels = fmt.Errorf("the site is at its limit of %d tunnels; give each site a certificate of its own", maxTunnelsPerSite)
)

// registry holds the gateway's tunnels and links by the name of their site.
type registry struct {
	memory *resource.Budget
	// open ends when newcomers are to be turned away.
	open context.Context

	mu          sync.Mutex
	sites       map[string]*siteEntry
	links       map[string]*heldLink
	tunnelCount int
}

type siteEntry struct {
	name  string
	quota *tunnel.Quota
	// opening keeps two requests for one link from both making it.
	opening sync.Mutex
	// The registry's mu guards these two.
	tunnels []*inbound
	links   int
}

// entry needs mu.
func (r *registry) entry(site string) *siteEntry {
	if r.sites[site] == nil {
		r.sites[site] = &siteEntry{name: site, quota: tunnel.NewQuota(r.memory)}
	}
	return r.sites[site]
}

// prune needs mu.
func (r *registry) prune(entry *siteEntry) {
	if len(entry.tunnels)+entry.links == 0 {
		delete(r.sites, entry.name)
	}
}

// addTunnel admits t, and gives it its site's entry.
func (r *registry) addTunnel(site string, t *inbound) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry, active := r.entry(site), 0
	defer r.prune(entry)
	for _, other := range entry.tunnels {
		if other.isActive() {
			active++
		}
	}
	full := len(entry.tunnels) >= maxWithSilent
	vacant := slices.IndexFunc(entry.tunnels, func(other *inbound) bool { return other.Err() == nil && other.isVacant() })
	switch {
	case r.open.Err() != nil:
		return net.ErrClosed
	case active >= maxTunnelsPerSite || full && vacant < 0:
		return errTooManyTunnels
	case r.tunnelCount >= maxTunnels:
		return errGatewayFull
	case full:
		go entry.tunnels[vacant].Close(carrier.CodeOverLimit, "replaced by a newer tunnel of the same site")
	}
	t.site, entry.tunnels = entry, append(entry.tunnels, t)
	r.tunnelCount++
	return nil
}

func (r *registry) removeTunnel(t *inbound) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t.site.tunnels = slices.DeleteFunc(t.site.tunnels, func(other *inbound) bool { return other == t })
	r.tunnelCount--
	r.prune(t.site)
}

func (r *registry) tunnels() (all []*inbound) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, entry := range r.sites {
		all = append(all, entry.tunnels...)
	}
	return all
}

// site returns a site's entry, for links that come from another process.
func (r *registry) site(name string) *siteEntry {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.entry(name)
}

func (r *registry) addLink(l *heldLink) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.links[l.key] = l
	l.site.links++
}

func (r *registry) removeLink(l *heldLink) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.links[l.key] == l { // One that was evicted has gone already.
		delete(r.links, l.key)
		l.site.links--
		r.prune(l.site)
	}
}

// makeRoom reports whether a site may have another link. At its limit, the one
// that has waited longest for a carrier gives way.
func (r *registry) makeRoom(site *siteEntry) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if site.links < tunnel.MaxStreams {
		return true
	}
	var oldest *heldLink
	since := time.Now()
	for _, l := range r.links {
		if l.site != site {
			continue
		}
		if status := l.Status(); status.Failure == nil && !status.DetachedAt.IsZero() && status.DetachedAt.Before(since) {
			oldest, since = l, status.DetachedAt
		}
	}
	if oldest != nil {
		oldest.Abort(errEvicted)
		delete(r.links, oldest.key)
		site.links--
	}
	return oldest != nil
}

func (r *registry) link(key string) *heldLink {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.links[key]
}

func (r *registry) allLinks() []*heldLink {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.links))
}

// whileOpen calls start unless the registry is closed, and reports whether it did.
// Whoever closes it and then asks for its tunnels knows that no start is under way.
func (r *registry) whileOpen(start func()) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	isOpen := r.open.Err() == nil
	if isOpen {
		start()
	}
	return isOpen
}
