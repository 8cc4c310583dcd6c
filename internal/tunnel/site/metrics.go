package site

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

// Why the site turned a local peer away.
const (
	refusedBadRequest     = "bad_request"
	refusedOverLimit      = "over_limit"
	refusedBadCertificate = "bad_certificate"
	refusedNoGateway      = "no_gateway"
	refusedByGateway      = "gateway_refused"
)

var transports = []string{carrier.QUIC, carrier.TLS, transportTCP}

type siteMetrics struct {
	tunnel.Family
	connections, refused        *prometheus.CounterVec
	bytes                       pump.Tally
	tunnels, resumes, lostLinks prometheus.Counter
}

func newSiteMetrics(s *Site) *siteMetrics {
	m := &siteMetrics{Family: tunnel.Family{Prefix: "meshgate_connect_"}}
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
	count := func(match func(*connection) bool) (n float64) {
		for _, c := range s.snapshot() {
			if match(c) {
				n++
			}
		}
		return n
	}
	m.Gauge("tunnel_up", "Whether a tunnel is ready for new connections.", func() float64 { return ofTunnel(func(*outbound) float64 { return 1 }) })
	m.Gauge("tunnel_rtt_seconds", "The tunnel's smoothed round-trip time; 0 while it is down.",
		func() float64 { return ofTunnel(func(t *outbound) float64 { return t.RoundTrip().Seconds() }) })
	m.Gauge("tunnel_loss_ratio", "The share of the current tunnel's packets that were lost, in the worse direction.", func() float64 { return loss("") })
	m.Gauges("tunnel_direction_loss_ratio", "The share of the current tunnel's packets that were lost.", "direction", loss, "to_gateway", "to_peer")
	m.tunnels = m.Counter("tunnels_opened_total", "Tunnels that were opened.")
	m.Gauges("connections_active", "Peers' connections that are being carried.", "transport", func(transport string) float64 {
		return count(func(c *connection) bool { return *c.transport.Load() == transport })
	}, transports...)
	m.Gauge("links_waiting", "Links that have no tunnel, and wait to be resumed.", func() float64 {
		return count(func(c *connection) bool { return c.link != nil && !c.link.Status().DetachedAt.IsZero() })
	})
	m.resumes = m.Counter("resumes_total", "Times that a link went on in another tunnel.")
	m.lostLinks = m.Counter("links_lost_total", "Links that were given up, as when no tunnel came in time.")
	m.connections = m.Counters("connections_total", "Peers' connections that reached the gateway.", "transport", transports...)
	m.refused = m.Counters("refused_total", "Peers that were turned away.",
		"reason", refusedBadRequest, refusedOverLimit, refusedBadCertificate, refusedNoGateway, refusedByGateway)
	for from, direction := range [...]string{pump.Peer: "to_gateway", pump.Backend: "to_peer"} {
		m.Members = append(m.Members, prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: m.Prefix + "bytes_total", Help: "Peers' bytes that were carried.", ConstLabels: prometheus.Labels{"direction": direction},
		}, func() float64 { return float64(m.bytes[from].Load()) }))
	}
	return m
}
