package gateway

import (
	"slices"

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

// How a request to resume was answered, unless it was accepted.
const (
	resumeUnknown = "unknown"
	resumeDenied  = string(proxy.ReasonDenied)
)

type gatewayMetrics struct {
	tunnel.Family
	handshakes, resumes                       *prometheus.CounterVec
	retries, moves, refusedStreams, lostLinks prometheus.Counter
}

func newGatewayMetrics(g *Gateway) *gatewayMetrics {
	m := &gatewayMetrics{Family: tunnel.NewFamily("meshgate_tunnel_")}
	m.Gauge("sites", "Sites that have a tunnel.", func() float64 {
		sites := map[string]bool{}
		for _, t := range g.tunnels() {
			sites[t.Site] = true
		}
		return float64(len(sites))
	})
	m.Gauge("connections_active", "Open tunnels, of both carriers.", func() float64 { return float64(len(g.tunnels())) })
	m.Gauge("streams_active", "Peers' connections inside tunnels.", func() float64 { return float64(len(g.allLinks())) })
	m.handshakes = m.Counters("handshakes_total", "Handshakes of tunnels, by how they ended.",
		"result", resultAccepted, resultBadCertificate, resultOverLimit, resultFailed)
	m.retries = m.Counter("retries_total", "Packets answered with a Retry, to prove their source under load.")
	m.moves = m.Counter("address_changes_total", "Times that a tunnel followed its site to a new address or port.")
	m.refusedStreams = m.Counter("streams_refused_total", "Streams refused because their site was at its limit.")
	m.Gauge("links_waiting", "Links that have no tunnel, and wait for their site to resume them.", func() float64 {
		attached := func(l *heldLink) bool { return l.Status().Waiting == 0 }
		return float64(len(slices.DeleteFunc(g.allLinks(), attached)))
	})
	m.resumes = m.Counters("resumes_total", "Requests to resume a link, by their answer.",
		"result", resultAccepted, resumeUnknown, resumeDenied)
	m.lostLinks = m.Counter("links_lost_total", "Links that were given up, as when no tunnel came in time.")
	return m
}
