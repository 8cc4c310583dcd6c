package record

import (
	"slices"
	"sync"
)

// keptRefusals applies to each reason, so that a flood of one hides no other.
const keptRefusals = 10

type refusals struct {
	mu       sync.Mutex
	byReason map[string][]Event // oldest first
}

func (r *refusals) add(event Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byReason == nil {
		r.byReason = map[string][]Event{}
	}
	latest := append(r.byReason[event.Reason], event)
	r.byReason[event.Reason] = slices.Delete(latest, 0, max(len(latest)-keptRefusals, 0))
}

// Refusals returns the last few refusals of each reason, newest first.
func (r *Record) Refusals() (recent []Event) {
	r.refusals.mu.Lock()
	for _, latest := range r.refusals.byReason {
		recent = append(recent, latest...)
	}
	r.refusals.mu.Unlock()
	slices.SortFunc(recent, func(a, b Event) int { return b.Time.Compare(a.Time) })
	return recent
}
