package admin

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/internal/nodes"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/proxy"
)

var (
	transportDesc = prometheus.NewDesc("meshgate_transport_connections_active",
		"Connections that have a route, by how they reach the gateway.", []string{"route", "transport"}, nil)
	activityDesc = prometheus.NewDesc("meshgate_activity_connections_active",
		"Connections that have a route, by what they are doing.", []string{"route", "activity"}, nil)
	droppedDesc = prometheus.NewDesc("meshgate_log_lines_dropped_total",
		"Log lines lost because the log's reader did not keep up.", nil, nil)
	bytesDroppedDesc = prometheus.NewDesc("meshgate_bytes_dropped_total",
		"Bytes that came from one side of a connection, and that its end kept from the other.", nil, nil)
	handshakesDesc = prometheus.NewDesc("meshgate_handshakes",
		"TLS and QUIC handshakes in the queue for the CPU.", []string{"state"}, nil)

	nodesDesc = prometheus.NewDesc("meshgate_nodes", "Nodes that are expected or have been seen.", []string{"state"}, nil)
	// Alerts on these need no list of nodes in the configuration.
	unlistedDesc = prometheus.NewDesc("meshgate_nodes_unlisted",
		"Nodes in trouble that the configuration does not name.", []string{"trouble"}, nil)

	hopDropsDesc = prometheus.NewDesc("meshgate_backend_recent_drops",
		"Times in the last 10 minutes that a backend has dropped several links at once, as in a restart.", []string{"backend"}, nil)

	upDesc         = nodeDesc("up", "1 while a configured node has a working link to this gateway, otherwise 0.")
	failingDesc    = nodeDesc("failing", "1 while a configured node dials and does not get a working link, otherwise 0.")
	linksDesc      = nodeDesc("links", "Working links of a configured node, or of all that share its address.")
	neededDesc     = nodeDesc("links_expected", "Configured nodes that share the address of this one, itself included.")
	dropsDesc      = nodeDesc("recent_drops", "Working links that a configured node has lost in the last 10 minutes.")
	reconnectsDesc = nodeDesc("reconnects_total", "Links of a configured node that took the place of a lost one.")
	rttDesc        = nodeDesc("rtt_seconds", "The round trip to a configured node.")
	lossDesc       = nodeDesc("loss_ratio", "The share of packets that are lost on the way to a configured node.")
	expiryDesc     = nodeDesc("certificate_expiry_timestamp_seconds", "When a configured node's certificate expires, where it is seen.")

	awxUpDesc   = prometheus.NewDesc("meshgate_awx_up", "1 if the last reading of AWX succeeded, otherwise 0.", nil, nil)
	awxReadDesc = prometheus.NewDesc("meshgate_awx_read_timestamp_seconds", "When the list of AWX's nodes in use was read.", nil, nil)
	// Their names are no labels, since peers choose them.
	intrudersDesc = prometheus.NewDesc("meshgate_nodes_unknown_to_awx", "Connected nodes whose IDs AWX does not know.", nil, nil)

	unknownDesc    = nodeDesc("unknown", "1 while the link of one of AWX's nodes cannot be told from others, otherwise 0.")
	awxReadyDesc   = nodeDesc("awx_ready", "1 while AWX has a node as ready, otherwise 0.")
	awxEnabledDesc = nodeDesc("awx_enabled", "1 while a node is enabled in AWX, otherwise 0.")
	awxJobsDesc    = nodeDesc("awx_jobs_running", "Jobs that AWX runs on a node.")
)

func nodeDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("meshgate_node_"+name, help, []string{"node"}, nil)
}

// NewCollector returns the collector of a gateway. It counts from the events that follow.
func NewCollector(events *proxy.Record, gateway Source, hasTunnel func() bool, droppedLines func() uint64) prometheus.CollectorFunc {
	var droppedBytes atomic.Uint64
	events.Observe(func(event proxy.Event) { droppedBytes.Add(event.Conn.BytesDropped) })
	return func(out chan<- prometheus.Metric) {
		waiting, underWay := resource.Handshakes().Usage()
		gauge(out, handshakesDesc, waiting, "waiting")
		gauge(out, handshakesDesc, underWay, "under_way")
		out <- prometheus.MustNewConstMetric(bytesDroppedDesc, prometheus.CounterValue, float64(droppedBytes.Load()))
		out <- prometheus.MustNewConstMetric(droppedDesc, prometheus.CounterValue, float64(droppedLines()))
		live := gateway.Connections()
		byActivity, byTransport := map[[2]string]int{}, map[[2]string]int{}
		for i := range live {
			conn := &live[i]
			if conn.Route == "" {
				continue
			}
			byTransport[[2]string{conn.Route, conn.Transport}]++
			for _, activity := range activities { // A route with any connection has a series for each.
				byActivity[[2]string{conn.Route, activity}] += oneIf(activity == conn.Activity)
			}
		}
		for labels, count := range byActivity {
			gauge(out, activityDesc, count, labels[:]...)
		}
		if hasTunnel() {
			for labels, count := range byTransport {
				gauge(out, transportDesc, count, labels[:]...)
			}
		}
		list := gateway.Nodes(live)
		collectNodes(out, list)
		collectHops(out, gateway.Stats().Routes, list.Hops)
	}
}

func gauge[T int | int64 | float64](out chan<- prometheus.Metric, desc *prometheus.Desc, value T, labels ...string) {
	out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// collectNodes labels only with configured names, since a peer chooses any other.
func collectNodes(out chan<- prometheus.Metric, list nodes.List) {
	gauge(out, nodesDesc, list.Counts.Connected, string(nodes.Connected))
	gauge(out, nodesDesc, list.Counts.Absent, string(nodes.Absent))
	gauge(out, nodesDesc, list.Counts.Failing, string(nodes.Failing))
	if list.AWX != nil {
		read := !list.AWX.ReadAt.IsZero()
		gauge(out, awxUpDesc, oneIf(read && list.AWX.Error == ""))
		if read {
			gauge(out, awxReadDesc, list.AWX.ReadAt.Unix())
		}
		gauge(out, nodesDesc, list.Counts.Unknown, string(nodes.Unknown))
		gauge(out, intrudersDesc, list.Counts.UnknownToAWX)
	}
	var failing, flapping int
	for i := range list.Nodes {
		node := &list.Nodes[i]
		if !node.Expected {
			failing += oneIf(node.Persists())
			flapping += oneIf(node.Flapping)
			continue
		}
		gauge(out, upDesc, oneIf(node.Links > 0), node.Name)
		gauge(out, failingDesc, oneIf(node.State == nodes.Failing && (node.Links == 0 || node.Failures > 0)), node.Name)
		// The others at its address may be on another replica, so alerts must add these up.
		gauge(out, linksDesc, node.Links, node.Name)
		if node.NodesAtAddress > 1 {
			gauge(out, neededDesc, node.NodesAtAddress, node.Name)
		}
		gauge(out, dropsDesc, node.RecentDrops, node.Name)
		out <- prometheus.MustNewConstMetric(reconnectsDesc, prometheus.CounterValue, float64(node.Reconnects), node.Name)
		if node.RTT != nil && node.Loss != nil {
			gauge(out, rttDesc, *node.RTT, node.Name)
			gauge(out, lossDesc, *node.Loss, node.Name)
		}
		if !node.CertificateExpires.IsZero() {
			gauge(out, expiryDesc, node.CertificateExpires.Unix(), node.Name)
		}
		if node.AWX != nil {
			gauge(out, unknownDesc, oneIf(node.State == nodes.Unknown), node.Name)
			gauge(out, awxReadyDesc, oneIf(node.Ready()), node.Name)
			gauge(out, awxEnabledDesc, oneIf(node.AWX.Enabled), node.Name)
			gauge(out, awxJobsDesc, node.AWX.JobsRunning, node.Name)
		}
	}
	gauge(out, unlistedDesc, failing, "failing")
	gauge(out, unlistedDesc, flapping, "flapping")
}

// collectHops gives each backend a series from zero, so that a graph shows when it began.
func collectHops(out chan<- prometheus.Metric, routes []proxy.RouteStats, hops []nodes.Hop) {
	drops := map[string]int{}
	for _, route := range routes {
		for _, backend := range route.Backends {
			drops[backend.Address] = 0
		}
	}
	for _, hop := range hops {
		drops[hop.Address] = hop.RecentDrops
	}
	for address, count := range drops {
		gauge(out, hopDropsDesc, count, address)
	}
}
