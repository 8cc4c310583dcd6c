package tunnel

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/proxy"
)

// How a handshake ended, at the gateway.
const (
	resultAccepted       = "accepted"
	resultBadCertificate = string(proxy.ReasonBadCertificate)
	resultOverLimit      = string(proxy.ReasonOverLimit)
	resultFailed         = "failed"
)

// family is a set of metrics under one prefix. No label names a site, since
// that is a peer's own text.
type family struct {
	prefix  string
	members []prometheus.Collector
}

func (f *family) Describe(out chan<- *prometheus.Desc) {
	for _, member := range f.members {
		member.Describe(out)
	}
}

func (f *family) Collect(out chan<- prometheus.Metric) {
	for _, member := range f.members {
		member.Collect(out)
	}
}

func (f *family) gauge(name, help string, value func() float64) {
	f.members = append(f.members, prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: f.prefix + name, Help: help}, value))
}

func (f *family) counter(name, help string) prometheus.Counter {
	counter := prometheus.NewCounter(prometheus.CounterOpts{Name: f.prefix + name, Help: help})
	f.members = append(f.members, counter)
	return counter
}

// counters starts each of the label's values at zero, so that its first event shows as a rate.
func (f *family) counters(name, help, label string, values ...string) *prometheus.CounterVec {
	counters := prometheus.NewCounterVec(prometheus.CounterOpts{Name: f.prefix + name, Help: help}, []string{label})
	for _, value := range values {
		counters.WithLabelValues(value)
	}
	f.members = append(f.members, counters)
	return counters
}

type gatewayMetrics struct {
	family
	handshakes                              *prometheus.CounterVec
	retries, addressChanges, refusedStreams prometheus.Counter
}

func newGatewayMetrics(count func() census) *gatewayMetrics {
	m := &gatewayMetrics{family: family{prefix: "meshgate_tunnel_"}}
	m.gauge("sites", "Sites that have a tunnel.", func() float64 { return count().sites })
	m.gauge("connections_active", "Open QUIC connections.", func() float64 { return count().tunnels })
	m.gauge("streams_active", "Peers' connections inside tunnels.", func() float64 { return count().streams })
	m.handshakes = m.counters("handshakes_total", "QUIC handshakes, by how they ended.",
		"result", resultAccepted, resultBadCertificate, resultOverLimit, resultFailed)
	m.retries = m.counter("retries_total", "Packets answered with a Retry, to prove their source under load.")
	m.addressChanges = m.counter("address_changes_total", "Times that a tunnel followed its site to a new address or port.")
	m.refusedStreams = m.counter("streams_refused_total", "Streams refused because their site was at its limit.")
	return m
}

// Why the site turned a local peer away.
const (
	refusedBadRequest     = "bad_request"
	refusedOverLimit      = "over_limit"
	refusedBadCertificate = "bad_certificate"
	refusedNoGateway      = "no_gateway"
	refusedByGateway      = "gateway_refused"
)

type siteMetrics struct {
	family
	active               *prometheus.GaugeVec
	connections, refused *prometheus.CounterVec
	toGateway, toPeer    prometheus.Counter
	tunnels              prometheus.Counter
}

func newSiteMetrics(u *uplink) *siteMetrics {
	m := &siteMetrics{family: family{prefix: "meshgate_connect_"}}
	ofTunnel := func(value func(*outbound) float64) func() float64 {
		return func() float64 {
			if t, _, _ := u.state(); t != nil {
				return value(t)
			}
			return 0
		}
	}
	m.gauge("tunnel_up", "Whether a QUIC tunnel is ready for new connections.",
		ofTunnel(func(*outbound) float64 { return 1 }))
	m.gauge("tunnel_rtt_seconds", "The tunnel's smoothed round-trip time; 0 while it is down.",
		ofTunnel(func(t *outbound) float64 { return t.roundTrip().Seconds() }))
	m.gauge("tunnel_loss_ratio", "The share of the current tunnel's packets that were lost on the way to the gateway.",
		ofTunnel(func(t *outbound) float64 {
			stats := t.conn.ConnectionStats()
			return float64(stats.PacketsLost) / float64(max(stats.PacketsSent, 1))
		}))
	m.tunnels = m.counter("tunnels_opened_total", "QUIC tunnels that were opened.")
	m.active = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: m.prefix + "connections_active", Help: "Peers' connections that are being carried.",
	}, []string{"transport"})
	m.active.WithLabelValues(transportQUIC)
	m.active.WithLabelValues(transportTCP)
	m.members = append(m.members, m.active)
	m.connections = m.counters("connections_total", "Peers' connections that reached the gateway.", "transport", transportQUIC, transportTCP)
	m.refused = m.counters("refused_total", "Peers that were turned away.",
		"reason", refusedBadRequest, refusedOverLimit, refusedBadCertificate, refusedNoGateway, refusedByGateway)
	bytes := m.counters("bytes_total", "Peers' bytes that were carried.", "direction")
	m.toGateway, m.toPeer = bytes.WithLabelValues("to_gateway"), bytes.WithLabelValues("to_peer")
	return m
}
