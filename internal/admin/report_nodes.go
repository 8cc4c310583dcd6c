package admin

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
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
	summary := phrases{fmt.Sprintf("%d connected, %d failing, %d absent", counts.Connected, counts.Failing, counts.Absent)}
	summary.addIf(counts.Flapping > 0, "; %d flapping", counts.Flapping)
	summary.addIf(list.Gateways > 1, ", over %d gateways", list.Gateways)
	summary.addIf(counts.Unknown > 0, "; %d unknown", counts.Unknown)
	for _, problem := range awxProblems(list) {
		summary = append(summary, "; "+problem)
	}
	if awx := list.AWX; awx != nil {
		summary.addIf(awx.Error != "", ": %s", cell(awx.Error))
		summary.addIf(awx.ReadAt.IsZero(), "; no list from AWX yet")
		summary.addIf(!awx.ReadAt.IsZero(), "; AWX's list is %s old", formatAge(list.Time.Sub(awx.ReadAt)))
	}
	return strings.Join(summary, "")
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
func awxProblems(list *nodes.List) (found phrases) {
	found.addIf(list.Counts.UnavailableInAWX > 0, "%s unavailable in AWX", are(list.Counts.UnavailableInAWX, "node"))
	found.addIf(list.Counts.UnknownToAWX > 0, "%s unknown to AWX", are(list.Counts.UnknownToAWX, "node"))
	found.addIf(list.AWX != nil && list.AWX.Error != "", "AWX cannot be read")
	return found
}
