package proxy

import (
	"slices"
	"sync"
)

const (
	// keptRefusals applies to each reason, so that a flood of one hides no other.
	keptRefusals = 10
	// A source with keptPerSource of them makes room among its own.
	keptPerSource = 3
)

type recentRefusals struct {
	mu       sync.Mutex
	byReason map[Reason][]Refusal // oldest first
}

func (r *recentRefusals) add(event *Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	latest := r.byReason[event.Reason]
	why := CloseError{Reason: event.Reason, Detail: event.Detail}
	added := Refusal{ConnInfo: event.Conn, CloseError: why, Time: event.Time, Count: 1}
	var own []int
	for i := range latest {
		earlier, conn := &latest[i].ConnInfo, &event.Conn
		if earlier.Peer.Addr() != conn.Peer.Addr() {
			continue
		}
		if earlier.SNI == conn.SNI && earlier.Node == conn.Node && earlier.Site == conn.Site {
			added.Count += latest[i].Count
			latest = slices.Delete(latest, i, i+1)
			break
		}
		own = append(own, i)
	}
	if len(latest) == keptRefusals {
		oldest := 0
		if len(own) >= keptPerSource {
			oldest = own[0]
		}
		latest = slices.Delete(latest, oldest, oldest+1)
	}
	r.byReason[event.Reason] = append(latest, added)
}

// Refusals returns the last few refusals of each reason, newest first.
func (r *Record) Refusals() (recent []Refusal) {
	r.refusals.mu.Lock()
	for _, latest := range r.refusals.byReason {
		recent = append(recent, latest...)
	}
	r.refusals.mu.Unlock()
	slices.SortFunc(recent, func(a, b Refusal) int { return b.Time.Compare(a.Time) })
	return recent
}
