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

var activities = []string{"", "idle", "job", "transfer"}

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
}

// List returns every node, given the gateway's live connections.
func (r *Registry) List(links []proxy.ConnInfo) List {
	now := time.Now()
	expected, histories := r.snapshot(links, now)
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
		if h.Route != "" || h.ID != "" || h.Claims != "" || h.Failures >= strayDials {
			rowOf(k)
		}
	}
	for i := range links {
		if link := &links[i]; !link.NotMesh && (link.State == stateHeld || link.State == stateOpen && link.BytesToPeer > 0) {
			id := identity(link.Node, link.Site)
			owners := expected.owners(id, link.Peer.Addr())
			for _, k := range owners {
				row := rowOf(k)
				row.ByAddress, row.NodesAtAddress = id == "", len(owners)
				row.add(link, now)
			}
		}
	}
	nodes := make([]Node, 0, len(rows))
	for k, row := range rows {
		nodes = append(nodes, row.judge(expected.since[k.name], now))
	}
	return newList(nodes, 1, now)
}

func newRow(k key, h *history, expected bool) *row {
	r := &row{history: h, Node: Node{
		Name: k.name, Route: h.Route, Expected: expected, Joined: h.Joined, Claims: h.Claims,
		LastReason: h.Reason, LastCause: h.Cause, LastDetail: h.Detail, LastClosed: h.Closed,
		CertificateExpires: h.CertificateExpires,
	}}
	if h.Address.IsValid() {
		r.Address, r.ByAddress = h.Address.String(), h.ID == ""
	}
	if k.name == "" {
		r.Name = k.address.String()
	}
	return r
}

func (r *row) add(link *proxy.ConnInfo, now time.Time) {
	if r.Links == 0 {
		r.Address, r.Route = link.Peer.Addr().String(), link.Route
	}
	works := r.history.proves(link.Started, now)
	if works && link.State == stateOpen && link.Started.After(r.history.LostSince) {
		r.replacements++
	}
	if silent, _ := proxy.SilentSide(link.PeerSilence, link.BackendSilence); link.State == stateHeld || silent != "" {
		r.stuck = link
		return
	}
	if !works {
		return
	}
	if r.Links++; r.Links == 1 || link.Started.Before(r.Since) {
		r.Since = link.Started
	}
	if link.Started.After(r.newest) {
		r.newest = link.Started
		if !link.CertificateExpires.IsZero() {
			r.CertificateExpires = link.CertificateExpires
		}
	}
	r.Activity = busier(r.Activity, link.Activity)
	if link.RTT > 0 {
		r.RTT, r.Loss = higher(r.RTT, new(link.RTT.Seconds())), higher(r.Loss, &link.Loss)
	}
}

func (r *row) judge(expectedSince, now time.Time) Node {
	h := r.history
	r.Reconnects, r.Joined = h.Reconnects+min(h.Lost, r.replacements), h.Joined || r.Links > 0
	for _, drop := range h.Drops {
		if now.Sub(drop) < flapWindow {
			r.RecentDrops++
		}
	}
	switch {
	case h.failing(r.Links > 0, now) && h.Closed.After(r.newest):
		r.State, r.Since, r.Failures = Failing, h.FailingSince, h.Failures
	case r.Links > 0:
		if r.State, r.Claims = Connected, ""; h.Failures > 0 && h.FailingSince.After(r.newest) { // The doctor's, or a probe's.
			r.LastReason, r.LastCause, r.LastDetail = "", "", ""
		}
	case r.stuck != nil && r.stuck.State == stateHeld:
		r.State, r.Since, r.LastCause, r.LastDetail = Failing, r.stuck.Started, proxy.Cause(proxy.ReasonNoBackend), "held until a backend is up"
	case r.stuck != nil:
		cause, silence := proxy.SilentSide(r.stuck.PeerSilence, r.stuck.BackendSilence)
		r.State, r.Since, r.LastCause, r.LastDetail, r.Joined = Absent, now.Add(-silence), cause, cause.Describe(silence), true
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

func busier(a, b string) string {
	if slices.Index(activities, b) > slices.Index(activities, a) {
		return b
	}
	return a
}

func higher(a, b *float64) *float64 {
	if a == nil || b != nil && *b > *a {
		return b
	}
	return a
}
