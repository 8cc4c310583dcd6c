package gateway

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/proxy"
)

// How a handshake ended, at the gateway.
const (
	resultAccepted       = "accepted"
	resultBadCertificate = string(proxy.ReasonBadCertificate)
	resultOverLimit      = string(proxy.ReasonOverLimit)
	resultFailed         = "failed"
)

type gatewayMetrics struct {
	tunnel.Family
	handshakes                              *prometheus.CounterVec
	retries, addressChanges, refusedStreams prometheus.Counter
}

func newGatewayMetrics(count func() counts) *gatewayMetrics {
	m := &gatewayMetrics{Family: tunnel.Family{Prefix: "meshgate_tunnel_"}}
	m.Gauge("sites", "Sites that have a tunnel.", func() float64 { return count().sites })
	m.Gauge("connections_active", "Open QUIC connections.", func() float64 { return count().tunnels })
	m.Gauge("streams_active", "Peers' connections inside tunnels.", func() float64 { return count().streams })
	m.handshakes = m.Counters("handshakes_total", "QUIC handshakes, by how they ended.",
		"result", resultAccepted, resultBadCertificate, resultOverLimit, resultFailed)
	m.retries = m.Counter("retries_total", "Packets answered with a Retry, to prove their source under load.")
	m.addressChanges = m.Counter("address_changes_total", "Times that a tunnel followed its site to a new address or port.")
	m.refusedStreams = m.Counter("streams_refused_total", "Streams refused because their site was at its limit.")
	return m
}
