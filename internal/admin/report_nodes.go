package admin

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/meshgate/meshgate/internal/nodes"
)

// nodeReport is a list of nodes made ready to show.
type nodeReport struct {
	Summary string
	Table   *table
	// Fixes has each fix once, in the order of the rows.
	Fixes []nodeFix
}

// nodeFix is what to do about the nodes that For names.
type nodeFix struct{ For, Text string }

func newNodeReport(list *nodes.List) nodeReport {
	t := newTable(text("Node"), text("State"), number("For"), text("AWX"), number("Jobs"),
		text("Address"), number("Links"), number("Reconnects"), text("Activity"),
		number("RTT"), number("Loss"), text("Expires"), text("Last cause"), text("Note"))
	var fixes []string
	names := map[string][]string{}
	for i := range list.Nodes {
		node := &list.Nodes[i]
		state, rtt, loss, expires := string(node.State), "", "", ""
		if node.Flapping {
			state += ", flapping"
		}
		if node.RTT != nil {
			rtt = fmt.Sprintf("%.1f ms", *node.RTT*1000)
		}
		if node.Loss != nil {
			loss = fmt.Sprintf("%.1f%%", *node.Loss*100)
		}
		if !node.CertificateExpires.IsZero() {
			expires = node.CertificateExpires.UTC().Format(time.DateOnly)
		}
		inAWX, jobs := awxCells(node)
		t.add(node.Name, node.Trouble, node.Name, state, formatAge(list.Time.Sub(node.Since)), inAWX, jobs, node.Address,
			strconv.Itoa(node.Links), strconv.FormatUint(node.Reconnects, 10), node.Activity, rtt, loss, expires,
			cmp.Or(string(node.LastCause), string(node.LastReason)), node.Note)
		if node.Fix != "" && names[node.Fix] == nil {
			fixes = append(fixes, node.Fix)
		}
		names[node.Fix] = append(names[node.Fix], node.Name)
	}
	t.Omitted = list.Matched - len(list.Nodes)
	r := nodeReport{Summary: nodeSummary(list), Table: t.hideIfEmpty("AWX", "Jobs", "Expires", "Note")}
	for _, fix := range fixes {
		r.Fixes = append(r.Fixes, nodeFix{For: cell(examples(names[fix])), Text: cell(fix)})
	}
	return r
}

func nodeSummary(list *nodes.List) string {
	counts := list.Counts
	summary := fmt.Sprintf("%d connected, %d failing, %d absent", counts.Connected, counts.Failing, counts.Absent)
	if counts.Flapping > 0 {
		summary += fmt.Sprintf("; %d flapping", counts.Flapping)
	}
	if list.Gateways > 1 {
		summary += fmt.Sprintf(", over %d gateways", list.Gateways)
	}
	if counts.Unknown > 0 {
		summary += fmt.Sprintf("; %d unknown", counts.Unknown)
	}
	for _, problem := range awxProblems(list) {
		summary += "; " + problem
	}
	if list.AWX == nil {
		return summary
	}
	if list.AWX.Error != "" {
		summary += ": " + cell(list.AWX.Error)
	}
	if list.AWX.ReadAt.IsZero() {
		return summary + "; no list from AWX yet"
	}
	return summary + "; AWX's list is " + formatAge(list.Time.Sub(list.AWX.ReadAt)) + " old"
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
