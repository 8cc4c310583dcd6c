package nodes

import (
	"cmp"
	"slices"
	"time"

	"github.com/meshgate/meshgate/proxy"
)

const (
	stateHello, stateHeld, stateOpen = "hello", "held", "open"
	// strayDials is how often a stranger must miss every route to be listed. Scanners try once.
	strayDials = 3
)

// row gathers what is known of one node.
type row struct {
	Node
	history *history
	// newest is when its newest working link began, and replacements counts the
	// links that began after it lost one.
	newest       time.Time
	replacements uint64
	// stuck is a live connection that does not work.
	stuck *proxy.ConnInfo
	// visited says that the failed dials in its history were not its own.
	visited bool
}

// List returns every node, given the gateway's live connections.
func (r *Registry) List(links []proxy.ConnInfo) List {
	now := time.Now()
	expected, histories, hops := r.snapshot(links, now)
	rows := make(map[key]*row, max(len(histories), len(links)))
	var none history
	rowOf := func(k key) *row {
		if rows[k] == nil {
			rows[k] = newRow(k, cmp.Or(histories[k], &none), expected.has(k))
		}
		return rows[k]
	}
	for name := range expected.since {
		rowOf(key{name: name})
	}
	for k, h := range histories {
		if expected.has(k) || h.Route != "" || h.ID != "" || h.Claims != "" || h.Failures >= strayDials {
			rowOf(k)
		}
	}
	for i := range links {
		if link := &links[i]; isLink(link) || link.State == stateHeld && !link.NotMesh {
			rowOf(expected.owner(identity(link), link.Peer.Addr())).add(link, now)
		}
	}
	drops := map[string]int{}
	for address, hop := range hops {
		drops[address] = countRecent(hop.Drops, now)
	}
	nodes := judgeRows(rows, expected, now)
	list := newList(nodes, drops, 1, expected.compare(nodes, links), now)
	list.expected = *expected
	return list
}

// judgeRows makes a node of each row. The row of a shared network stands for each
// of its nodes that has no link of its own.
func judgeRows(rows map[key]*row, expected *expected, now time.Time) []Node {
	nodes := make([]Node, 0, len(rows))
	shares := map[string][]Node{}
	for k, row := range rows {
		if !k.network.IsValid() {
			continue
		}
		awaited := slices.Clone(expected.byNetwork[k.network])
		awaited = slices.DeleteFunc(awaited, func(name string) bool { return rows[key{name: name}].Links > 0 })
		shared := row.judge(time.Time{}, now)
		if shared.NodesAtAddress > 0 {
			shared.NodesAtAddress = len(awaited)
		} else { // With no connection to count them by, each node has its part of the drops.
			shared.RecentDrops /= max(len(awaited), 1)
		}
		for _, name := range awaited {
			shared.Name = name
			shares[name] = append(shares[name], shared)
		}
	}
	for k, row := range rows {
		if k.network.IsValid() {
			continue
		}
		node := row.judge(expected.since[k.name], now)
		if views := shares[k.name]; views != nil {
			node = mergeViews(slices.Insert(views, 0, node))
		}
		nodes = append(nodes, node)
	}
	return nodes
}

func newRow(k key, h *history, expected bool) *row {
	r := &row{history: h, Node: Node{
		Name: k.name, Route: h.Route, Expected: expected, Proven: h.Proven, CertificateExpires: h.CertificateExpires,
	}}
	if h.Address.IsValid() {
		r.Address = h.Address.String()
		r.ByAddress = h.ID == ""
	}
	if k.name == "" {
		r.Name = k.address.String()
	}
	return r
}

func (r *row) add(link *proxy.ConnInfo, now time.Time) {
	r.ByAddress = identity(link) == ""
	r.NodesAtAddress = 1
	r.visited = r.visited || r.history.onlyVisited(link, now)
	if r.Links == 0 {
		r.Address = link.Peer.Addr().String()
		r.Route = link.Route
	}
	works := isLink(link) && r.history.proves(link.Started, now)
	r.Proven = r.Proven || works && provesNode(link, now)
	if works && link.Started.After(r.history.LostSince) {
		r.replacements++
	}
	if silent, _ := proxy.SilentSide(link.PeerSilence, link.BackendSilence); link.State == stateHeld || silent != "" {
		r.stuck = link
	} else if works {
		r.addWorking(link)
	}
}

func (r *row) addWorking(link *proxy.ConnInfo) {
	r.Links++
	if r.Links == 1 || link.Started.Before(r.Since) {
		r.Since = link.Started
	}
	if link.Started.After(r.newest) {
		r.newest = link.Started
		r.CertificateExpires = cmp.Or(link.CertificateExpires, r.CertificateExpires)
	}
	r.Draining = r.Draining || link.OldProcess
	r.Activity = max(r.Activity, link.Activity) // Their names sort from idle to busy.
	if link.RTT > 0 {
		r.RTT = higher(r.RTT, new(link.RTT.Seconds()))
		r.Loss = higher(r.Loss, new(link.Loss))
	}
}

func (r *row) judge(expectedSince, now time.Time) Node {
	h := r.history
	if r.visited {
		h = h.withoutFailures()
	}
	r.Claims = h.Claims
	r.LastClosed, r.LastReason, r.LastCause, r.LastDetail = h.Closed, h.Reason, h.Cause, h.Detail
	r.Reconnects = h.Reconnects + min(h.Lost, r.replacements)
	r.Joined = h.Joined || r.Links > 0
	r.RecentDrops = countRecent(h.Drops, now)
	switch {
	case h.failing(r.Links > 0, now) && h.Closed.After(r.newest):
		r.State, r.Since = Failing, h.FailingSince
		r.Failures = h.Failures
	case r.Links > 0:
		r.State = Connected
		r.Claims = ""
	case r.stuck != nil && r.stuck.State == stateHeld:
		r.State, r.Since = Failing, r.stuck.Started
		r.LastCause, r.LastDetail = causeNoBackend, "held until a backend is up"
	case r.stuck != nil:
		cause, silence := proxy.SilentSide(r.stuck.PeerSilence, r.stuck.BackendSilence)
		r.State, r.Since = Absent, now.Add(-silence)
		r.LastCause, r.LastDetail = cause, cause.Describe(silence)
		r.Joined = true
		if cause != proxy.CausePeerSilent {
			r.State = Failing
		}
	case h.Failures > 1:
		r.State, r.Since = Absent, h.Closed
	default:
		r.State, r.Since = Absent, cmp.Or(h.Heard, h.Closed, expectedSince)
	}
	return r.Node
}

func higher(a, b *float64) *float64 {
	if a == nil || b != nil && *b > *a {
		return b
	}
	return a
}
