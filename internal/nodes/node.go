// Package nodes knows each node that is expected or has been seen: whether it is
// here, and if not, since when and why.
//
// A [Registry] remembers how each node's connections ended (history.go, registry.go), and puts
// that together with the live ones when asked (list.go). A node is known by its ID
// where the gateway can see one, and otherwise by its source address (expected.go).
// Links that a hop drops together count against the hop (hops.go).
package nodes

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/meshgate/meshgate/internal/activity"
	"github.com/meshgate/meshgate/internal/awx"
	"github.com/meshgate/meshgate/proxy"
)

// State says whether a node is here.
type State string

const (
	// Connected means that it has a working link.
	Connected State = "connected"
	// Absent means that it has none, and is not dialling.
	Absent State = "absent"
	// Failing means that it dials, and does not get a working link.
	Failing State = "failing"
	// Unknown means that it is one of AWX's, and that its link cannot be told from others.
	Unknown State = "unknown"
)

const (
	// A node is flapping once it has lost flapDrops links within flapWindow.
	flapDrops, flapWindow = 3, 10 * time.Minute
	// missedFor is how long the absence of a node that is not expected counts as
	// trouble. It may just have a new address.
	missedFor = time.Hour
	// expiryWarning is the same as the threshold of the alert.
	expiryWarning = 14 * 24 * time.Hour
)

// Node is one row of `meshgate nodes`. It holds peers' text unescaped.
type Node struct {
	// Name is the configured name, the node's ID, or else its source address.
	Name    string    `json:"name"`
	Address string    `json:"address"`
	State   State     `json:"state"`
	Since   time.Time `json:"since"`
	// Links counts the links that work.
	Links      int    `json:"links"`
	Reconnects uint64 `json:"reconnects"`
	// LastReason, LastCause and LastDetail are from the last connection to end,
	// at LastClosed, unless a live one shows a cause.
	LastReason proxy.Reason `json:"last_reason"`
	LastCause  proxy.Cause  `json:"last_cause"`
	LastDetail string       `json:"last_detail,omitempty"`
	LastClosed time.Time    `json:"last_closed,omitzero"`
	// Activity, RTT and Loss are the highest among its links. RTT is in seconds.
	// Each is empty or nil where it is not known.
	Activity           string    `json:"activity"`
	RTT                *float64  `json:"rtt_seconds"`
	Loss               *float64  `json:"loss_ratio"`
	CertificateExpires time.Time `json:"certificate_expires,omitzero"`

	Route    string `json:"route"`
	Expected bool   `json:"expected"`
	// ByAddress means that no ID was seen, so the row may stand for several nodes.
	ByAddress bool `json:"by_address"`
	// NodesAtAddress counts the expected nodes whose `from` its live links match.
	NodesAtAddress int `json:"nodes_at_address,omitempty"`
	// Claims is the ID of a failing peer that is not listed under that ID.
	Claims string `json:"claims,omitempty"`
	// Joined means that it has had a working link.
	Joined bool `json:"joined"`
	// Proven means that it has given an ID or used a link, as no passing client does.
	Proven bool `json:"proven"`
	// Draining means that a link of its is in the process which an upgrade replaced.
	Draining bool `json:"draining,omitempty"`
	// Failures counts its failed dials in a row, and RecentDrops the working
	// links that it has lost within flapWindow.
	Failures    int `json:"failures"`
	RecentDrops int `json:"recent_drops"`

	// AWX is nil unless AWX has an instance of this name. UnknownToAWX means that it has none, and that the name is a node's ID.
	AWX          *awx.Health `json:"awx,omitempty"`
	UnknownToAWX bool        `json:"unknown_to_awx"`

	// The rest follows from the above; see conclude and explain.
	Flapping bool   `json:"flapping"`
	Trouble  bool   `json:"trouble"`
	Note     string `json:"note,omitempty"`
	Fix      string `json:"fix,omitempty"`
}

// List is what `meshgate nodes --json` prints.
type List struct {
	Time time.Time `json:"time"`
	// Gateways counts the replicas whose views it holds.
	Gateways int `json:"gateways"`
	// Counts is of every node, and Matched of those that a filter kept, before any limit.
	Counts  Counts `json:"counts"`
	Matched int    `json:"matched"`
	// AWX is nil unless the gateway reads AWX.
	AWX *awx.Status `json:"awx,omitempty"`
	// Nodes has trouble first.
	Nodes []Node `json:"nodes"`
	Hops  []Hop  `json:"hops,omitempty"`

	// expected is empty unless the list comes straight from a [Registry].
	expected
}

// Counts has each node under its state. Flapping and those after it count some again.
type Counts struct {
	Connected int `json:"connected"`
	Absent    int `json:"absent"`
	Failing   int `json:"failing"`
	Unknown   int `json:"unknown,omitempty"`
	Flapping  int `json:"flapping"`
	// These two count the nodes that are here, or may be, and that AWX cannot use.
	UnavailableInAWX int `json:"unavailable_in_awx,omitempty"`
	UnknownToAWX     int `json:"unknown_to_awx,omitempty"`
}

// newList takes the recent drops of each hop by its address.
func newList(nodes []Node, drops map[string]int, gateways int, reading *awx.Status, now time.Time) List {
	list := List{Time: now, Gateways: gateways, Matched: len(nodes), AWX: reading, Nodes: nodes}
	for _, address := range slices.Sorted(maps.Keys(drops)) {
		if times := drops[address]; times > 0 {
			list.Hops = append(list.Hops, Hop{Address: address, RecentDrops: times, Flapping: times >= flapDrops})
		}
	}
	states := map[State]int{}
	for i := range nodes {
		node := &nodes[i]
		node.conclude(now)
		node.Note, node.Fix = node.explain(!list.readAt().IsZero(), now)
		states[node.State]++
	}
	list.Counts = Counts{
		Connected: states[Connected], Absent: states[Absent], Failing: states[Failing], Unknown: states[Unknown],
		Flapping:         count(nodes, func(n Node) bool { return n.Flapping }),
		UnavailableInAWX: count(nodes, func(n Node) bool { return n.unavailable(now) }),
		UnknownToAWX:     count(nodes, func(n Node) bool { return n.intrudes() }),
	}
	slices.SortFunc(nodes, func(a, b Node) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), strings.Compare(a.Name, b.Name))
	})
	return list
}

// Narrow keeps the first limit nodes that match, or all of them for a limit of zero.
func (l List) Narrow(matches func(*Node) bool, limit int) List {
	all := l.Nodes
	l.Nodes = []Node{}
	l.Matched = 0
	for i := range all {
		if !matches(&all[i]) {
			continue
		}
		l.Matched++
		if limit == 0 || l.Matched <= limit {
			l.Nodes = append(l.Nodes, all[i])
		}
	}
	return l
}

func (n *Node) conclude(now time.Time) {
	if n.State == Connected && n.lacksLinks() {
		n.State = Failing
		if n.AWX != nil {
			n.State = Unknown
		}
	}
	n.Flapping = n.RecentDrops >= flapDrops*max(n.Links, n.NodesAtAddress, 1)
	badLink := n.State == Failing || n.Flapping || n.missed(now)
	n.Trouble = badLink && !n.Disabled() || n.unavailable(now) || n.intrudes() || n.ExpiresSoon(now)
}

// Persists reports that a node is failing, and is not just a scanner passing by.
func (n *Node) Persists() bool {
	return n.State == Failing && (n.Expected || n.Joined || n.Failures >= strayDials)
}

// lacksLinks reports that some of the nodes behind an address are here, but not all.
func (n *Node) lacksLinks() bool { return n.Links > 0 && n.Links < n.NodesAtAddress }

func (n *Node) missed(now time.Time) bool {
	return n.State == Absent && (n.Expected || n.Proven && !n.UnknownToAWX && now.Sub(n.Since) < missedFor)
}

// ExpiresSoon reports that a node is here with a certificate that needs renewing.
func (n *Node) ExpiresSoon(now time.Time) bool {
	return n.Links > 0 && !n.CertificateExpires.IsZero() && n.CertificateExpires.Sub(now) < expiryWarning
}

// rank puts trouble first, and within it real nodes before what may be scanners. Transfers come next.
func (n *Node) rank() int {
	switch known := n.Expected || n.Joined; {
	case n.State == Failing && n.Trouble && known:
		return 0
	case n.State == Absent && n.Trouble:
		return 1
	case n.Trouble && known:
		return 2
	case n.Trouble:
		return 3
	case n.Activity == activity.Transfer:
		return 4
	case n.State == Connected:
		return 5
	default:
		return 6
	}
}
