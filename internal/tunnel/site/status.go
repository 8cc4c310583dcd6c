package site

import (
	"strings"
	"time"

	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/proxy"
)

// Describe implements [proxy.Way].
func (p *peer) Describe(info *proxy.ConnInfo) {
	info.Transport = p.transport
	if p.link == nil {
		info.CongestionControl = p.congestion
		return
	}
	status, t := p.link.Status(), p.tunnel.Load()
	info.Movable, info.Resumable, info.Resumes = true, true, status.Resumes
	if pair := p.site.uplink.options.Credentials.Pair; pair != nil {
		info.Site = carrier.SiteName(pair.Current().Leaf)
	}
	if t != nil {
		info.Transport, info.Backend = t.Kind(), t.address
		info.RTT, info.CongestionControl = t.RoundTrip(), t.Congestion()
		info.Loss, _ = t.Loss()
	}
	if !status.DetachedAt.IsZero() {
		info.Waiting = time.Since(status.DetachedAt)
	} else if t != nil && t.Suspect() {
		info.Waiting = t.Silence()
	}
}

// Backlog implements [proxy.Way].
func (p *peer) Backlog() int {
	if p.link == nil {
		return 0
	}
	return p.link.Status().Backlog()
}

// Stats returns the server's, with the gateways as the backends of its route.
func (s *Site) Stats() proxy.Stats {
	stats := s.server.Stats()
	route := &stats.Routes[0]
	route.Backends, route.Terminated = s.uplink.describeGateways(), false
	return stats
}

// describeGateways counts a gateway as up until every carrier has failed to reach it.
func (u *uplink) describeGateways() (gateways []proxy.BackendStats) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for i, g := range u.network.gateways {
		stats := proxy.BackendStats{Address: g.String()}
		var reasons []string
		for _, kind := range u.kinds {
			if f, failed := u.failures[attemptKey{kind, i}]; failed {
				reasons = append(reasons, strings.ToUpper(kind)+": "+carrier.Describe(f.err))
			}
		}
		stats.Up = len(reasons) < max(len(u.kinds), 1)
		for _, t := range u.tunnels {
			if u.network.gatewayOf(t.choice) == i {
				stats.Active, stats.Up = stats.Active+t.Streams(), stats.Up || t.Usable()
				if heard := time.Now().Add(-t.Silence()); heard.After(stats.LastAnswered) {
					stats.LastAnswered = heard
				}
			}
		}
		if !stats.Up {
			stats.LastError = strings.Join(reasons, "; ")
		}
		gateways = append(gateways, stats)
	}
	return gateways
}
