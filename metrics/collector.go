package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/proxy"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	activeDesc = describe("meshgate_connections_active",
		"Connections that have a route, held ones included.", "route")
	heldDesc = describe("meshgate_connections_held",
		"Peers that wait for a backend to come up.", "route")
	closedDesc = describe("meshgate_connections_closed_total",
		"Connections that have ended. The route is empty for those that never had one.", "route", "reason")
	bytesDesc = describe("meshgate_bytes_total",
		"Bytes carried, counted while connections live.", "route", "direction")
	backendUpDesc = describe("meshgate_backend_up",
		"0 from a failed dial, or a peer that got no answer, until the backend answers again, otherwise 1.", "route", "backend")
	notMeshDesc = describe("meshgate_route_not_mesh",
		"1 for a route that carries no mesh, which alerts leave out. Other routes have no series.", "route")
	dialDesc = describe("meshgate_backend_dial_duration_seconds",
		"Time taken by successful dials to a backend.", "route")
	admittedDesc = describe("meshgate_connections_admitted",
		"Connections that count against the connection limit.")
	limitDesc = describe("meshgate_connections_limit",
		"The connection limit in force, configured or derived.")
	openingDesc = describe("meshgate_connections_opening",
		"Clients that have yet to finish their hello.")
	bufferDesc = describe("meshgate_buffer_memory_bytes",
		"Memory that the large buffers of all links have taken from their budget.")
	bufferLimitDesc = describe("meshgate_buffer_memory_limit_bytes",
		"The budget for large buffers, configured or derived.")
)

// Prometheus cannot see the increase that gives birth to a series, so the
// reasons that alerts watch are exported from zero wherever they can occur.
var (
	unroutedReasons = []proxy.Reason{
		proxy.ReasonNotTLS, proxy.ReasonBadHello, proxy.ReasonHelloTimeout,
		proxy.ReasonBadProxyHeader, proxy.ReasonNoRoute, proxy.ReasonOverLimit,
	}
	routedReasons = []proxy.Reason{
		proxy.ReasonPeerClosed, proxy.ReasonBackendClosed, proxy.ReasonPeerReset, proxy.ReasonBackendReset,
		proxy.ReasonDenied, proxy.ReasonOverLimit, proxy.ReasonNoBackend, proxy.ReasonBackendSilent,
	}
	terminatedReasons = append([]proxy.Reason{
		proxy.ReasonHelloTimeout, proxy.ReasonBadCertificate, proxy.ReasonNodeMismatch,
		proxy.ReasonNodeDenied, proxy.ReasonDuplicateNode, proxy.ReasonReplaced, proxy.ReasonProtocolError, proxy.ReasonInternalError,
	}, routedReasons...)
)

// NewCollector returns a collector of a proxy's statistics, for a registry of
// your own. It calls stats, usually [proxy.Server.Stats], once for each scrape.
// No label holds text that a peer chose.
func NewCollector(stats func() proxy.Stats) prometheus.Collector {
	return statsCollector(stats)
}

type statsCollector func() proxy.Stats

func (statsCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		activeDesc, heldDesc, closedDesc, bytesDesc, backendUpDesc, notMeshDesc, dialDesc, admittedDesc, limitDesc, openingDesc,
		bufferDesc, bufferLimitDesc,
	} {
		out <- desc
	}
}

func (snapshot statsCollector) Collect(metrics chan<- prometheus.Metric) {
	stats, out := snapshot(), samples(metrics)
	out.gauge(admittedDesc, float64(stats.Admitted))
	out.gauge(limitDesc, float64(stats.MaxConnections))
	out.gauge(openingDesc, float64(stats.Opening))
	out.gauge(bufferDesc, float64(stats.BufferMemory))
	out.gauge(bufferLimitDesc, float64(stats.MaxBufferMemory))
	out.closed("", stats.Unrouted, unroutedReasons)
	for _, route := range stats.Routes {
		out.route(route)
	}
}

type samples chan<- prometheus.Metric

func (out samples) route(route proxy.RouteStats) {
	out.gauge(activeDesc, float64(route.Active), route.Host)
	out.gauge(heldDesc, float64(route.Held), route.Host)
	out.counter(bytesDesc, route.BytesToBackend, route.Host, "to_backend")
	out.counter(bytesDesc, route.BytesToPeer, route.Host, "to_peer")
	out <- prometheus.MustNewConstHistogram(dialDesc, route.Dials.Count, route.Dials.Sum, route.Dials.Buckets, route.Host)
	if route.NotMesh {
		out.gauge(notMeshDesc, 1, route.Host)
	}
	if route.Terminated {
		out.closed(route.Host, route.Closed, terminatedReasons)
	} else {
		out.closed(route.Host, route.Closed, routedReasons)
	}
	if len(route.Backends) == 0 && !route.Removed { // Without a series, no alert could fire.
		out.gauge(backendUpDesc, 0, route.Host, "")
	}
	listed := make(map[string]bool, len(route.Backends))
	for _, backend := range route.Backends {
		if !listed[backend.Address] { // A repeated series would fail the scrape.
			listed[backend.Address] = true
			out.gauge(backendUpDesc, oneIf(backend.Up), route.Host, backend.Address)
		}
	}
}

func (out samples) closed(route string, counts map[proxy.Reason]uint64, fromZero []proxy.Reason) {
	for reason, count := range counts {
		out.counter(closedDesc, count, route, string(reason))
	}
	for _, reason := range fromZero {
		if _, occurred := counts[reason]; !occurred {
			out.counter(closedDesc, 0, route, string(reason))
		}
	}
}

func (out samples) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	for i, label := range labels {
		labels[i] = strings.ToValidUTF8(label, "\uFFFD") // A file's name can be any bytes.
	}
	out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func (out samples) counter(desc *prometheus.Desc, value uint64, labels ...string) {
	out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
