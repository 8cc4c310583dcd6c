package nodes

import (
	"slices"
	"time"

	"github.com/meshgate/meshgate/proxy"
)

// outageTime is how far apart the links of a hop that has vanished may end, as each
// node notices after a heartbeat of its own.
const outageTime = 15 * time.Second

// Hop is a backend that has lately dropped several links at once, as in a restart.
// Those losses count against it, and not against the nodes.
type Hop struct {
	Address string `json:"address"`
	// RecentDrops counts the times that it has done so within flapWindow.
	RecentDrops int  `json:"recent_drops"`
	Flapping    bool `json:"flapping"`
}

// hopHistory crosses upgrades as JSON, so fields can be added but never changed.
type hopHistory struct {
	Drops []time.Time `json:"drops"`
	// What may be an outage began with the loss of first's link. A second loss confirms it.
	began     time.Time
	first     key
	confirmed bool
}

// hopsDoing reports whether a link ended at the hop, while its node was well.
func hopsDoing(reason proxy.Reason, cause proxy.Cause) bool {
	return closedByBackend(reason) && cause != proxy.CausePeerSilent || cause == proxy.CauseBackendSilent
}

func closedByBackend(reason proxy.Reason) bool {
	return reason == proxy.ReasonBackendClosed || reason == proxy.ReasonBackendReset
}

// blameHop follows the loss of k's link, which its hop dropped. It needs mu.
func (r *Registry) blameHop(k key, event *proxy.Event) {
	hop := r.hops[event.Conn.Backend]
	switch {
	case event.Conn.Started.After(hop.began) || event.Time.Sub(hop.began) > outageTime:
		hop = hopHistory{Drops: hop.Drops, began: event.Time, first: k}
	case !hop.confirmed:
		hop.confirmed = true
		hop.Drops = withDrop(hop.Drops, hop.began)
		r.excuse(hop.first, hop.began)
		r.excuse(k, event.Time)
	default:
		r.excuse(k, event.Time)
	}
	r.hops[event.Conn.Backend] = hop
}

// excuse takes one drop out of a node's history. It needs mu.
func (r *Registry) excuse(k key, drop time.Time) {
	if e := r.entries[k]; e != nil {
		h := *e.history
		h.Drops = slices.DeleteFunc(slices.Clone(h.Drops), drop.Equal)
		e.history = &h
	}
}
