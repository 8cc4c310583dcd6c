package admin

import (
	"fmt"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/internal/nodes"
)

var (
	awxUpDesc   = prometheus.NewDesc("meshgate_awx_up", "1 if the last reading of AWX succeeded, otherwise 0.", nil, nil)
	awxReadDesc = prometheus.NewDesc("meshgate_awx_read_timestamp_seconds", "When the list of AWX's nodes in use was read.", nil, nil)
	// Their names are no labels, since peers choose them.
	intrudersDesc = prometheus.NewDesc("meshgate_nodes_unknown_to_awx", "Connected nodes whose IDs AWX does not know.", nil, nil)

	unknownDesc    = nodeDesc("unknown", "1 while the link of one of AWX's nodes cannot be told from others, otherwise 0.")
	awxReadyDesc   = nodeDesc("awx_ready", "1 while AWX has a node as ready, otherwise 0.")
	awxEnabledDesc = nodeDesc("awx_enabled", "1 while a node is enabled in AWX, otherwise 0.")
	awxJobsDesc    = nodeDesc("awx_jobs_running", "Jobs that AWX runs on a node.")
)

func collectAWX(out chan<- prometheus.Metric, list *nodes.List) {
	if list.AWX == nil {
		return
	}
	read := !list.AWX.ReadAt.IsZero()
	gauge(out, awxUpDesc, oneIf(read && list.AWX.Error == ""))
	if read {
		gauge(out, awxReadDesc, list.AWX.ReadAt.Unix())
	}
	gauge(out, nodesDesc, list.Counts.Unknown, string(nodes.Unknown))
	gauge(out, intrudersDesc, list.Counts.UnknownToAWX)
	for i := range list.Nodes {
		if node := &list.Nodes[i]; node.Expected && node.AWX != nil {
			gauge(out, unknownDesc, oneIf(node.State == nodes.Unknown), node.Name)
			gauge(out, awxReadyDesc, oneIf(node.Ready()), node.Name)
			gauge(out, awxEnabledDesc, oneIf(node.AWX.Enabled), node.Name)
			gauge(out, awxJobsDesc, node.AWX.JobsRunning, node.Name)
		}
	}
}

// awxCells is a node's state in AWX, and its running jobs.
func awxCells(node *nodes.Node) (state, jobs string) {
	switch {
	case node.UnknownToAWX:
		return "not listed", ""
	case node.AWX == nil:
		return "", ""
	case node.Disabled():
		return "disabled", strconv.Itoa(node.AWX.JobsRunning)
	default:
		return node.AWX.State, strconv.Itoa(node.AWX.JobsRunning)
	}
}

// awxProblems lists where AWX disagrees, and whether it can be read.
func awxProblems(list *nodes.List) (found []string) {
	if n := list.Counts.UnavailableInAWX; n > 0 {
		found = append(found, are(n, "node")+" unavailable in AWX")
	}
	if n := list.Counts.UnknownToAWX; n > 0 {
		found = append(found, are(n, "node")+" unknown to AWX")
	}
	if list.AWX != nil && list.AWX.Error != "" {
		found = append(found, "AWX cannot be read")
	}
	return found
}

// awxSummary continues the summary of a list of nodes.
func awxSummary(list *nodes.List) (summary string) {
	if list.AWX == nil {
		return ""
	}
	if list.Counts.Unknown > 0 {
		summary = fmt.Sprintf("; %d unknown", list.Counts.Unknown)
	}
	for _, problem := range awxProblems(list) {
		summary += "; " + problem
	}
	if list.AWX.Error != "" {
		summary += ": " + cell(list.AWX.Error)
	}
	if list.AWX.ReadAt.IsZero() {
		return summary + "; no list from AWX yet"
	}
	return summary + "; AWX's list is " + formatAge(list.Time.Sub(list.AWX.ReadAt)) + " old"
}
