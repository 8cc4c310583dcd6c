package admin

import (
	"slices"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/internal/nodes"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/proxy"
)

// scrape is one collection. It describes each metric only once, as that may have a series for every node.
type scrape struct {
	out   chan<- prometheus.Metric
	descs map[string]*prometheus.Desc
}

// add sends one series. Each label's name is followed by its value. A name that ends in _total is a counter's.
func (s scrape) add(name string, value float64, help string, labels ...string) {
	var names, values []string
	for label := range slices.Chunk(labels, 2) {
		names = append(names, label[0])
		values = append(values, label[1])
	}
	if s.descs[name] == nil {
		s.descs[name] = prometheus.NewDesc("meshgate_"+name, help, names, nil)
	}
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	s.out <- prometheus.MustNewConstMetric(s.descs[name], kind, value, values...)
}

// NewCollector returns the collector of a gateway. It counts from the events that follow.
func NewCollector(events *proxy.Record, gateway Source, hasTunnel func() bool, droppedLines func() uint64) prometheus.CollectorFunc {
	var droppedBytes atomic.Uint64
	events.Observe(func(event proxy.Event) { droppedBytes.Add(event.Conn.BytesDropped) })
	return func(out chan<- prometheus.Metric) {
		s := scrape{out, map[string]*prometheus.Desc{}}
		waiting, underWay := resource.Handshakes().Usage()
		for state, count := range map[string]int{"waiting": waiting, "under_way": underWay} {
			s.add("handshakes", float64(count), "TLS and QUIC handshakes in the queue for the CPU.", "state", state)
		}
		s.add("bytes_dropped_total", float64(droppedBytes.Load()),
			"Bytes that came from one side of a connection, and that its end kept from the other.")
		s.add("log_lines_dropped_total", float64(droppedLines()), "Log lines lost because the log's reader did not keep up.")
		live := gateway.Connections()
		list := gateway.Nodes(live)
		s.addConnections(live, hasTunnel())
		s.addNodes(list)
		s.addHops(gateway.Stats().Routes, list.Hops)
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func (s scrape) addConnections(live []proxy.ConnInfo, hasTunnel bool) {
	byActivity, byTransport := map[[2]string]float64{}, map[[2]string]float64{}
	for i := range live {
		conn := &live[i]
		if conn.Route == "" {
			continue
		}
		if hasTunnel {
			byTransport[[2]string{conn.Route, conn.Transport}]++
		}
		for _, activity := range activities { // A route with any connection has a series for each.
			byActivity[[2]string{conn.Route, activity}] += oneIf(activity == conn.Activity)
		}
	}
	for of, count := range byActivity {
		s.add("activity_connections_active", count, "Connections that have a route, by what they are doing.", "route", of[0], "activity", of[1])
	}
	for of, count := range byTransport {
		s.add("transport_connections_active", count, "Connections that have a route, by how they reach the gateway.",
			"route", of[0], "transport", of[1])
	}
}

// addNodes labels only with configured names, since a peer chooses any other.
func (s scrape) addNodes(list nodes.List) {
	states := map[nodes.State]int{nodes.Connected: list.Counts.Connected, nodes.Absent: list.Counts.Absent, nodes.Failing: list.Counts.Failing}
	if list.AWX != nil {
		states[nodes.Unknown] = list.Counts.Unknown
		read := !list.AWX.ReadAt.IsZero()
		s.add("awx_up", oneIf(read && list.AWX.Error == ""), "1 if the last reading of AWX succeeded, otherwise 0.")
		if read {
			s.add("awx_read_timestamp_seconds", float64(list.AWX.ReadAt.Unix()), "When the list of AWX's nodes in use was read.")
		}
		s.add("nodes_unknown_to_awx", float64(list.Counts.UnknownToAWX), "Connected nodes whose IDs AWX does not know.")
	}
	for state, count := range states {
		s.add("nodes", float64(count), "Nodes that are expected or have been seen.", "state", string(state))
	}
	unlisted := map[string]float64{"failing": 0, "flapping": 0} // Alerts on these need no list of nodes in the configuration.
	for i := range list.Nodes {
		if node := &list.Nodes[i]; node.Expected {
			s.addNode(node)
		} else {
			unlisted["failing"] += oneIf(node.Persists())
			unlisted["flapping"] += oneIf(node.Flapping)
		}
	}
	for trouble, count := range unlisted {
		s.add("nodes_unlisted", count, "Nodes in trouble that the configuration does not name.", "trouble", trouble)
	}
}

func (s scrape) addNode(node *nodes.Node) {
	add := func(name string, value float64, help string) { s.add("node_"+name, value, help, "node", node.Name) }
	add("up", oneIf(node.Links > 0), "1 while a configured node has a working link to this gateway, otherwise 0.")
	failing := node.State == nodes.Failing && (node.Links == 0 || node.Failures > 0)
	add("failing", oneIf(failing), "1 while a configured node dials and does not get a working link, otherwise 0.")
	// The others at its address may be on another replica, so alerts must add these up.
	add("links", float64(node.Links), "Working links of a configured node, or of all that share its address.")
	if node.NodesAtAddress > 1 {
		add("links_expected", float64(node.NodesAtAddress), "Configured nodes that share the address of this one, itself included.")
	}
	add("recent_drops", float64(node.RecentDrops), "Working links that a configured node has lost in the last 10 minutes.")
	add("reconnects_total", float64(node.Reconnects), "Links of a configured node that took the place of a lost one.")
	if node.RTT != nil && node.Loss != nil {
		add("rtt_seconds", *node.RTT, "The round trip to a configured node.")
		add("loss_ratio", *node.Loss, "The share of packets that are lost on the way to a configured node.")
	}
	if expires := node.CertificateExpires; !expires.IsZero() {
		add("certificate_expiry_timestamp_seconds", float64(expires.Unix()), "When a configured node's certificate expires, where it is seen.")
	}
	if node.AWX != nil {
		add("unknown", oneIf(node.State == nodes.Unknown), "1 while the link of one of AWX's nodes cannot be told from others, otherwise 0.")
		add("awx_ready", oneIf(node.Ready()), "1 while AWX has a node as ready, otherwise 0.")
		add("awx_enabled", oneIf(node.AWX.Enabled), "1 while a node is enabled in AWX, otherwise 0.")
		add("awx_jobs_running", float64(node.AWX.JobsRunning), "Jobs that AWX runs on a node.")
	}
}

// addHops gives each backend a series from zero, so that a graph shows when it began.
func (s scrape) addHops(routes []proxy.RouteStats, hops []nodes.Hop) {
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
		s.add("backend_recent_drops", float64(count),
			"Times in the last 10 minutes that a backend has dropped several links at once, as in a restart.", "backend", address)
	}
}
