package admin

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/internal/nodes"
	"github.com/meshgate/meshgate/proxy"
)

func nodeDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("meshgate_node_"+name, help, []string{"node"}, nil)
}

var (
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
)

// collectNodes labels only with configured names, since a peer chooses any other.
func collectNodes(out chan<- prometheus.Metric, list nodes.List) {
	gauge(out, nodesDesc, list.Counts.Connected, string(nodes.Connected))
	gauge(out, nodesDesc, list.Counts.Absent, string(nodes.Absent))
	gauge(out, nodesDesc, list.Counts.Failing, string(nodes.Failing))
	collectAWX(out, &list)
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
