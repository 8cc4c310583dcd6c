package site

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/proxy"
)

// Describe implements [proxy.Way].
func (p *peer) Describe(info proxy.ConnInfo) proxy.ConnInfo {
	info.Transport = p.transport
	if p.link == nil {
		info.CongestionControl = p.congestion
		return info
	}
	status, t := p.link.Status(), p.tunnel.Load()
	info.Movable, info.Resumable, info.Resumes, info.Waiting = true, true, status.Resumes, status.Waiting
	if pair := p.site.uplink.options.Credentials.Pair; pair != nil {
		info.Site = carrier.SiteName(pair.Current().Leaf)
	}
	if t != nil {
		info.Transport, info.Backend = t.Kind, t.address
		info.RTT, info.CongestionControl = t.RoundTrip(), t.Congestion()
		info.Loss, _ = t.Loss()
	}
	if info.Waiting == 0 && t != nil && t.Suspect() {
		info.Waiting = t.Silence()
	}
	return info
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
	for _, g := range u.gateways {
		mayWork := func(kind carrier.Kind) bool { return u.failures[attemptKey{kind, g}].err == nil }
		stats := proxy.BackendStats{Address: g.String(), Up: len(u.kinds) == 0 || slices.ContainsFunc(u.kinds, mayWork)}
		for _, t := range u.tunnels {
			if u.gatewayOf(t.choice) == g {
				stats.Active, stats.Up = stats.Active+t.Streams(), stats.Up || t.Usable()
				if heard := time.Now().Add(-t.Silence()); heard.After(stats.LastAnswered) {
					stats.LastAnswered = heard
				}
			}
		}
		if !stats.Up {
			stats.LastError = u.whyDown(g)
		}
		gateways = append(gateways, stats)
	}
	return gateways
}

var transports = []string{carrier.QUIC, carrier.TLS, transportTCP}

// refusals are the reasons for which the site turns a local peer away.
var refusals = []proxy.Reason{
	proxy.ReasonBadRequest, proxy.ReasonOverLimit, proxy.ReasonBadCertificate, proxy.ReasonNoGateway, proxy.ReasonGatewayRefused,
}

type siteMetrics struct {
	tunnel.Family
	connections                 *prometheus.CounterVec
	tunnels, resumes, lostLinks prometheus.Counter
}

func newSiteMetrics(s *Site) *siteMetrics {
	m := &siteMetrics{Family: tunnel.NewFamily("meshgate_connect_")}
	ofTunnel := func(value func(*outbound) float64) float64 {
		if t := s.uplink.current(); t != nil {
			return value(t)
		}
		return 0
	}
	loss := func(direction string) float64 {
		return ofTunnel(func(t *outbound) float64 {
			outward, inward := t.Loss()
			return map[string]float64{"to_gateway": outward, "to_peer": inward, "": max(outward, inward)}[direction]
		})
	}
	m.Gauge("tunnel_up", "Whether a tunnel is ready for new connections.",
		func() float64 { return ofTunnel(func(*outbound) float64 { return 1 }) })
	m.Gauge("tunnel_rtt_seconds", "The tunnel's smoothed round-trip time; 0 while it is down.",
		func() float64 { return ofTunnel(func(t *outbound) float64 { return t.RoundTrip().Seconds() }) })
	m.Gauge("tunnel_loss_ratio", "The share of the current tunnel's packets that were lost, in the worse direction.",
		func() float64 { return loss("") })
	m.Gauges("tunnel_direction_loss_ratio", "The share of the current tunnel's packets that were lost.",
		"direction", loss, "to_gateway", "to_peer")
	m.tunnels = m.Counter("tunnels_opened_total", "Tunnels that were opened.")
	m.Gauges("connections_active", "Peers' connections that are being carried.", "transport", func(transport string) float64 {
		return s.countOpen(func(c *proxy.ConnInfo) bool { return c.Transport == transport })
	}, transports...)
	m.Gauge("links_waiting", "Links that have no tunnel that answers, and wait to be resumed.", func() float64 {
		return s.countOpen(func(c *proxy.ConnInfo) bool { return c.Waiting > 0 })
	})
	m.resumes = m.Counter("resumes_total", "Times that a link went on in another tunnel.")
	m.lostLinks = m.Counter("links_lost_total", "Links that were given up, as when no tunnel came in time.")
	m.connections = m.Counters("connections_total", "Peers' connections that reached the gateway.", "transport", transports...)
	for _, reason := range refusals {
		m.addTotal("refused_total", "Peers that were turned away.", "reason", string(reason), func() uint64 { return s.countRefused(reason) })
	}
	for from, direction := range [...]string{pump.Peer: "to_gateway", pump.Backend: "to_peer"} {
		total := func() uint64 { return s.server.Bytes(onlyRoute)[from].Load() }
		m.addTotal("bytes_total", "Peers' bytes that were carried.", "direction", direction, total)
	}
	return m
}

// addTotal adds one series of a counter that the server keeps.
func (m *siteMetrics) addTotal(name, help, label, value string, total func() uint64) {
	options := prometheus.CounterOpts{Name: m.Prefix + name, Help: help, ConstLabels: prometheus.Labels{label: value}}
	m.MustRegister(prometheus.NewCounterFunc(options, func() float64 { return float64(total()) }))
}

func (s *Site) countOpen(match func(*proxy.ConnInfo) bool) (n float64) {
	for _, c := range s.server.Connections() {
		if c.State == "open" && match(&c) {
			n++
		}
	}
	return n
}

func (s *Site) countRefused(reason proxy.Reason) uint64 {
	stats := s.server.Stats()
	n := stats.Routes[0].Closed[reason] + stats.Unrouted[reason]
	if reason == proxy.ReasonBadRequest { // A peer that sends nothing never reaches the handler.
		n += stats.Unrouted[proxy.ReasonHelloTimeout]
	}
	return n
}
