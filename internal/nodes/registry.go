package nodes

import (
	"cmp"
	"container/list"
	"encoding/json"
	"maps"
	"math"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/awx"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/proxy"
)

// A tier has its own room, so that entries only push out others of their kind:
// scanners never displace a node that has proved to be one.
type tier uint8

const (
	seenOnce tier = iota
	seenAgain
	joined
	proven
	configured
)

const week = 7 * 24 * time.Hour

var tiers = [...]struct {
	size int
	// lifetime runs from when an entry was last seen.
	lifetime time.Duration
}{
	seenOnce: {10_000, time.Hour}, seenAgain: {10_000, time.Hour}, joined: {10_000, week}, proven: {50_000, week},
	configured: {math.MaxInt, math.MaxInt64}, // never dropped
}

type entry struct {
	history *history
	key     key
	tier    tier
	place   *list.Element
}

// Registry remembers nodes. It is safe for concurrent use.
type Registry struct {
	// changing orders the changes of expected. It is taken before mu, and never on the data path.
	changing sync.Mutex

	// mu is taken on the data path, and nothing is called under it.
	mu       sync.Mutex
	expected *expected // written under both locks
	entries  map[key]*entry
	// queues holds each tier's entries, the least recently seen first.
	queues [len(tiers)]list.List
	hops   map[string]hopHistory
}

// NewRegistry returns a registry that expects no one.
func NewRegistry() *Registry {
	return &Registry{expected: &expected{}, entries: map[key]*entry{}, hops: map[string]hopHistory{}}
}

// Observe takes note of an event; see [proxy.Record.Observe].
func (r *Registry) Observe(event proxy.Event) {
	conn := &event.Conn
	if event.Reason == proxy.ReasonProbe || conn.NotMesh {
		return
	}
	id, claims := identity(conn), ""
	if !ownsID(&event) {
		id, claims = "", id
	}
	// Scanners fail before they name a host, so that alone makes no entry.
	anonymous := conn.SNI == "" && conn.Route == "" && id == "" && claims == ""

	r.mu.Lock()
	defer r.mu.Unlock()
	if worked(&event) {
		r.forgetMoved(id, conn.Peer.Addr(), conn.Started)
	}
	k := r.expected.owner(id, conn.Peer.Addr())
	h := new(history)
	if known := r.entries[k]; known != nil {
		*h = *known.history
	} else if anonymous && !r.expected.has(k) {
		return
	}
	// Other programs share a node's address, so their connections count only once they come as Receptor's do.
	if (h.Joined || r.expected.has(k)) && stray(&event) {
		h.Strays.add(event.Time)
		if h.Strays.Rounds < steadyRounds {
			r.put(k, h)
			return
		}
	}
	h.ID = id
	h.Claims = claims
	h.add(&event)
	r.put(k, h)
	if worked(&event) && conn.Backend != "" && hopsDoing(event.Reason, event.Cause) {
		r.blameHop(k, &event)
	}
}

// forgetMoved drops the entry of an address whose node now has a link with an ID. It needs mu.
func (r *Registry) forgetMoved(id string, address netip.Addr, started time.Time) {
	old := r.entries[addressKey(address)]
	if id == "" || old == nil {
		return
	}
	named := cmp.Or(r.entries[key{name: id}], &entry{history: &history{}})
	if old.history.movedTo(named.history, started) {
		r.forget(old)
	}
}

func identity(conn *proxy.ConnInfo) string { return clip(cmp.Or(conn.Node, conn.Site)) }

// ownsID is false for a peer that must not spoil the row of the node that it
// names: one that has not proved the ID, or a second machine with it.
func ownsID(event *proxy.Event) bool {
	if event.Reason == proxy.ReasonBadCertificate {
		return event.Cause == proxy.CauseCertificateExpired
	}
	return event.Reason != proxy.ReasonNodeMismatch && event.Reason != proxy.ReasonDuplicateNode
}

// put needs mu.
func (r *Registry) put(k key, h *history) {
	e := r.entries[k]
	if e == nil {
		e = &entry{key: k}
		r.entries[k] = e
	} else {
		r.queues[e.tier].Remove(e.place)
	}
	e.history = h
	switch {
	case r.expected.has(k):
		e.tier = configured
	case h.Proven:
		e.tier = proven
	case h.Joined:
		e.tier = joined
	case h.Failures > 1:
		e.tier = seenAgain
	}
	queue := &r.queues[e.tier]
	e.place = queue.PushBack(e)
	if queue.Len() > tiers[e.tier].size {
		r.forget(queue.Front().Value.(*entry))
	}
}

// forget needs mu.
func (r *Registry) forget(e *entry) {
	r.queues[e.tier].Remove(e.place)
	delete(r.entries, e.key)
}

// Expect replaces the configuration's nodes.
func (r *Registry) Expect(nodes []config.Node) { r.expect(func(e *expected) { e.configured = nodes }) }

// FollowAWX replaces AWX's nodes. The view is nil without AWX.
func (r *Registry) FollowAWX(view *awx.View) { r.expect(func(e *expected) { e.awx = view }) }

// expect makes a change to the nodes that should be here. What is known of an address
// goes to the node that now has it.
func (r *Registry) expect(change func(*expected)) {
	r.changing.Lock()
	defer r.changing.Unlock()
	draft := *r.expected
	change(&draft)
	next := draft.indexed(time.Now())
	same := maps.Equal(next.since, r.expected.since) && maps.EqualFunc(next.byNetwork, r.expected.byNetwork, slices.Equal)

	r.mu.Lock()
	defer r.mu.Unlock()
	r.expected = next
	if !same {
		r.refile(slices.Collect(maps.Values(r.histories(time.Now()))))
	}
}

// histories drops those that are too old, and returns the rest. It needs mu.
func (r *Registry) histories(now time.Time) map[key]*history {
	all := make(map[key]*history, len(r.entries))
	for k, e := range r.entries {
		if now.Sub(e.history.Seen) > tiers[e.tier].lifetime {
			r.forget(e)
		} else {
			all[k] = e.history
		}
	}
	return all
}

// refile replaces the entries, by the present configuration. Where two histories
// now belong to one node, the later wins. It needs mu.
func (r *Registry) refile(histories []*history) {
	r.entries = make(map[key]*entry, len(histories))
	r.queues = [len(tiers)]list.List{}
	slices.SortFunc(histories, func(a, b *history) int { return a.Seen.Compare(b.Seen) })
	for _, h := range histories {
		if !h.Seen.IsZero() { // One that only strays have made does not say whose it is.
			r.put(r.expected.owner(h.ID, h.Address), h)
		}
	}
}

// saved is the registry as it crosses an upgrade. Fields can be added but never changed.
type saved struct {
	ExpectedSince map[string]time.Time  `json:"expected_since"`
	Histories     []*history            `json:"histories"`
	Hops          map[string]hopHistory `json:"hops"`
}

// Save returns the registry's state for [Registry.Load]. It takes note of the live
// links, since those that cannot move end without the next process seeing them.
func (r *Registry) Save(links []proxy.ConnInfo) ([]byte, error) {
	now := time.Now()
	expected, histories, hops := r.snapshot(links, now)
	for i := range links {
		link := &links[i]
		k := expected.owner(identity(link), link.Peer.Addr())
		h := *cmp.Or(histories[k], &history{})
		if !isLink(link) || !h.proves(link.Started, now) {
			continue
		}
		if h.onlyVisited(link, now) {
			h = *h.withoutFailures()
		}
		h.ID = identity(link)
		h.noteSeen(link, now)
		h.noteLink(link, now)
		histories[k] = &h
	}
	return json.Marshal(saved{expected.since, slices.Collect(maps.Values(histories)), hops})
}

// Load replaces the registry's state with a saved one. It comes after [Registry.Expect].
func (r *Registry) Load(data []byte) error {
	var state saved
	if err := json.Unmarshal(data, &state); err != nil {
		return err
	}
	r.expect(func(e *expected) { e.since = state.ExpectedSince })
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refile(state.Histories)
	maps.Copy(r.hops, state.Hops)
	return nil
}

// snapshot first forgets the addresses whose nodes have moved, and the hops that have been steady.
func (r *Registry) snapshot(links []proxy.ConnInfo, now time.Time) (*expected, map[key]*history, map[string]hopHistory) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range links {
		if link := &links[i]; isLink(link) {
			r.forgetMoved(identity(link), link.Peer.Addr(), link.Started)
		}
	}
	maps.DeleteFunc(r.hops, func(_ string, hop hopHistory) bool {
		return countRecent(hop.Drops, now) == 0 && now.Sub(hop.began) > outageTime
	})
	return r.expected, r.histories(now), maps.Clone(r.hops)
}
