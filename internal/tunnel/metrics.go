package tunnel

import "github.com/prometheus/client_golang/prometheus"

// How a handshake ended, at the gateway.
const (
	resultAccepted       = "accepted"
	resultBadCertificate = "bad_certificate"
	resultOverLimit      = "over_limit"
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
