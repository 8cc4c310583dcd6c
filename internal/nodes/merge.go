package nodes

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/meshgate/meshgate/internal/awx"
)

// Merge makes one view of several gateways, such as the replicas of a release. A
// node is absent only if none of them has it. The result has the worst of their readings of AWX.
func Merge(lists []List) List {
	var now time.Time
	gateways, views, drops := 0, map[string][]Node{}, map[string]int{}
	var worst *awx.Status
	latest := map[string]Node{} // each node's view from the latest reading of AWX that speaks of it
	lists = slices.SortedStableFunc(slices.Values(lists), func(a, b List) int { return a.readAt().Compare(b.readAt()) })
	for _, list := range lists {
		if worst == nil || worst.Error == "" && list.AWX != nil && list.AWX.Error != "" {
			worst = list.AWX
		}
		gateways += list.Gateways
		if list.Time.After(now) {
			now = list.Time
		}
		for _, hop := range list.Hops { // Each gateway sees the same restarts.
			drops[hop.Address] = max(drops[hop.Address], hop.RecentDrops)
		}
		for _, node := range list.Nodes {
			views[node.Name] = append(views[node.Name], node)
			if node.AWX != nil || node.UnknownToAWX {
				latest[node.Name] = node
			}
		}
	}
	nodes := make([]Node, 0, len(views))
	arrived := map[string]time.Time{} // when a node with an ID last made its first link from each address
	for name, view := range views {
		n := mergeViews(view)
		n.AWX, n.UnknownToAWX = latest[name].AWX, latest[name].UnknownToAWX
		if n.State == Absent && slices.ContainsFunc(view, func(there Node) bool { return there.State == Unknown }) {
			n.State = Unknown
		}
		nodes = append(nodes, n)
		firstLink := !n.ByAddress && n.Links > 0 && n.Reconnects == 0
		if firstLink && n.Since.After(arrived[n.Address]) {
			arrived[n.Address] = n.Since
		}
	}
	// A node that left passthrough on one gateway may have come by the tunnel to another.
	nodes = slices.DeleteFunc(nodes, func(n Node) bool {
		return n.ByAddress && !n.Expected && n.State == Absent && arrived[n.Address].After(n.Since.Add(-replacedWithin))
	})
	return newList(nodes, drops, gateways, worst, now)
}

// readAt is zero without a list from AWX.
func (l List) readAt() time.Time { return cmp.Or(l.AWX, &awx.Status{}).ReadAt }

func mergeViews(views []Node) Node {
	// The last close comes last, and gateways that have seen none come first.
	slices.SortStableFunc(views, func(a, b Node) int { return a.LastClosed.Compare(b.LastClosed) })
	n := views[0]
	var working, failing *Node
	left := 0 // the gateways that it has left
	for i := range views {
		view := &views[i]
		switch {
		case view.Links > 0 && (working == nil || view.Since.After(working.Since)):
			working = view
		case view.Links == 0 && view.Joined:
			left++
		}
		if view.State == Failing && (view.Failures > 0 || view.Links == 0) {
			failing = view
		}
		if i > 0 {
			n.absorb(view)
		}
	}
	switch {
	case failing != nil && (working == nil || working == failing || failing.failedSince(working.Since)):
		n.State, n.Since = Failing, failing.Since
		n.Failures = failing.Failures
		n.Claims = failing.Claims
		n.LastReason, n.LastCause, n.LastDetail = failing.LastReason, failing.LastCause, failing.LastDetail
	case working != nil:
		n.State, n.Since = Connected, working.Since
		n.Failures = 0
		n.Claims = ""
		n.Address = working.Address
		n.CertificateExpires = working.CertificateExpires
	}
	// A move from one gateway to another is a reconnect that neither has counted.
	if working == nil {
		left--
	}
	n.Reconnects += uint64(max(left, 0))
	return n
}

func (n *Node) failedSince(t time.Time) bool { return n.Failures > 1 && n.LastClosed.After(t) }

// absorb adds another view, which has the later close, if any.
func (n *Node) absorb(other *Node) {
	sum := *other
	unseenThere := other.State == Absent && !other.Joined && other.LastClosed.IsZero()
	leftHereLast := n.State == Absent && n.Joined && n.Since.After(other.Since)
	if unseenThere || leftHereLast {
		sum = *n
	}
	sum.Links = n.Links + other.Links
	sum.Reconnects = n.Reconnects + other.Reconnects
	sum.RecentDrops = n.RecentDrops + other.RecentDrops
	sum.NodesAtAddress = max(n.NodesAtAddress, other.NodesAtAddress)
	sum.Activity = max(n.Activity, other.Activity)
	sum.RTT = higher(n.RTT, other.RTT)
	sum.Loss = higher(n.Loss, other.Loss)
	sum.Expected = n.Expected || other.Expected
	sum.Joined = n.Joined || other.Joined
	sum.Draining = n.Draining || other.Draining
	sum.Proven = n.Proven || other.Proven
	*n = sum
}

// ReadLists reads the JSON of one or more whole lists, one after another.
func ReadLists(input io.Reader) (lists []List, err error) {
	for decoder := json.NewDecoder(input); ; {
		var list List
		switch err := decoder.Decode(&list); {
		case errors.Is(err, io.EOF) && len(lists) > 0:
			return lists, nil
		case errors.Is(err, io.EOF):
			return nil, errors.New("it is empty, so no gateway has answered")
		case err != nil:
			return nil, fmt.Errorf("list %d is not what `meshgate nodes --json` prints: %w", len(lists)+1, err)
		case list.Gateways < 1 || list.Nodes == nil:
			return nil, fmt.Errorf("list %d is not what `meshgate nodes --json` prints", len(lists)+1)
		case len(list.Nodes) < list.Counts.Connected+list.Counts.Absent+list.Counts.Failing+list.Counts.Unknown:
			return nil, fmt.Errorf("list %d was filtered, which could hide that a node is connected; filter after merging", len(lists)+1)
		}
		lists = append(lists, list)
	}
}
