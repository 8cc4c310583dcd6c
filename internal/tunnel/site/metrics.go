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

type siteMetrics struct {
	tunnel.Family
	active               *prometheus.GaugeVec
	connections, refused *prometheus.CounterVec
	bytes                pump.Tally
	tunnels              prometheus.Counter
}

func newSiteMetrics(u *uplink) *siteMetrics {
	m := &siteMetrics{Family: tunnel.Family{Prefix: "meshgate_connect_"}}
	ofTunnel := func(value func(*carrier.Outbound) float64) func() float64 {
		return func() float64 {
			if t, _, _ := u.state(); t != nil {
				return value(t)
			}
			return 0
		}
	}
	m.Gauge("tunnel_up", "Whether a QUIC tunnel is ready for new connections.", ofTunnel(func(*carrier.Outbound) float64 { return 1 }))
	m.Gauge("tunnel_rtt_seconds", "The tunnel's smoothed round-trip time; 0 while it is down.",
		ofTunnel(func(t *carrier.Outbound) float64 { return t.RoundTrip().Seconds() }))
	m.Gauge("tunnel_loss_ratio", "The share of the current tunnel's packets that were lost on the way to the gateway.", ofTunnel((*carrier.Outbound).LossRatio))
	m.tunnels = m.Counter("tunnels_opened_total", "QUIC tunnels that were opened.")
	m.active = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: m.Prefix + "connections_active", Help: "Peers' connections that are being carried.",
	}, []string{"transport"})
	m.active.WithLabelValues(carrier.QUIC)
	m.active.WithLabelValues(transportTCP)
	m.Members = append(m.Members, m.active)
	m.connections = m.Counters("connections_total", "Peers' connections that reached the gateway.", "transport", carrier.QUIC, transportTCP)
	m.refused = m.Counters("refused_total", "Peers that were turned away.",
		"reason", refusedBadRequest, refusedOverLimit, refusedBadCertificate, refusedNoGateway, refusedByGateway)
	for from, direction := range [...]string{pump.Peer: "to_gateway", pump.Backend: "to_peer"} {
		m.Members = append(m.Members, prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: m.Prefix + "bytes_total", Help: "Peers' bytes that were carried.", ConstLabels: prometheus.Labels{"direction": direction},
		}, func() float64 { return float64(m.bytes[from].Load()) }))
	}
	return m
}
