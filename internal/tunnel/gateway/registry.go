package gateway

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

const (
	maxTunnels = 10_000
	// A tunnel that is retired, silent or vacant of links does not count against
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

type siteEntry struct {
	name  string
	group *tunnel.Group
	// opening keeps two requests for one link from both making it.
	opening sync.Mutex
	// The gateway's mu guards these two.
	tunnels []*carrier.Inbound
	links   int
}

// entry needs mu.
func (g *Gateway) entry(site string) *siteEntry {
	if g.sites[site] == nil {
		wait := func() time.Duration { return g.rules().Resume }
		g.sites[site] = &siteEntry{name: site, group: &tunnel.Group{Memory: g.Memory, Wait: wait, Log: g.Log}}
	}
	return g.sites[site]
}

// prune needs mu.
func (g *Gateway) prune(entry *siteEntry) {
	if len(entry.tunnels)+entry.links == 0 {
		delete(g.sites, entry.name)
	}
}

// addTunnel admits t, and returns its site's entry.
func (g *Gateway) addTunnel(t *carrier.Inbound) (*siteEntry, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	entry, active := g.entry(t.Site), 0
	defer g.prune(entry)
	for _, other := range entry.tunnels {
		if other.Err() == nil && !other.IsRetired() && other.Streams() > 0 && other.Silence() < silentAfter {
			active++
		}
	}
	full := len(entry.tunnels) >= maxWithSilent
	vacant := slices.IndexFunc(entry.tunnels, func(other *carrier.Inbound) bool { return other.Err() == nil && other.Streams() == 0 })
	switch {
	case g.ctx.Err() != nil:
		return nil, net.ErrClosed
	case active >= maxTunnelsPerSite || full && vacant < 0:
		return nil, errTooManyTunnels
	case g.tunnelCount >= maxTunnels:
		return nil, errGatewayFull
	case full:
		go entry.tunnels[vacant].Close(carrier.CodeOverLimit, "replaced by a newer tunnel of the same site")
	}
	entry.tunnels = append(entry.tunnels, t)
	g.tunnelCount++
	return entry, nil
}

func (g *Gateway) removeTunnel(site *siteEntry, t *carrier.Inbound) {
	g.mu.Lock()
	defer g.mu.Unlock()
	site.tunnels = slices.DeleteFunc(site.tunnels, func(other *carrier.Inbound) bool { return other == t })
	g.tunnelCount--
	g.prune(site)
}

func (g *Gateway) tunnels() (all []*carrier.Inbound) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, entry := range g.sites {
		all = append(all, entry.tunnels...)
	}
	return all
}

// addLink gives l its site's entry.
func (g *Gateway) addLink(site string, l *heldLink) {
	g.mu.Lock()
	defer g.mu.Unlock()
	l.site = g.entry(site)
	g.links[l.key] = l
	l.site.links++
}

func (g *Gateway) removeLink(l *heldLink) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.links[l.key] == l { // One that was evicted has gone already.
		delete(g.links, l.key)
		l.site.links--
		g.prune(l.site)
	}
}

// makeRoom reports whether a site may have another link. At its limit, the one
// that has waited longest for a carrier gives way.
func (g *Gateway) makeRoom(site *siteEntry) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if site.links < tunnel.MaxStreams {
		return true
	}
	var oldest *heldLink
	var longest time.Duration
	for _, l := range g.links {
		if l.site != site {
			continue
		}
		if status := l.Status(); status.Failure == nil && status.Waiting > longest {
			oldest, longest = l, status.Waiting
		}
	}
	if oldest != nil {
		oldest.Abort(errEvicted)
		delete(g.links, oldest.key)
		site.links--
	}
	return oldest != nil
}

func (g *Gateway) link(key string) *heldLink {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.links[key]
}

func (g *Gateway) allLinks() []*heldLink {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.links))
}
