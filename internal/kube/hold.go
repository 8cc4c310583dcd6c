package kube

import (
	"context"
	"slices"
)

// laggards are the feeds that were not current when a snapshot was taken.
type laggards map[*feed]verdict

// staleCheck returns a test for whether a namespace may hold a restriction that the
// snapshot lacks: a feed is behind, or its kind has only just become readable.
func (l laggards) staleCheck(ctx context.Context) func(namespace string) bool {
	answers := map[*feed]bool{}
	return func(namespace string) bool {
		for f, state := range l {
			if !f.restricts || f.namespace != namespace && f.namespace != allNamespaces {
				continue
			}
			behind, asked := answers[f]
			if !asked {
				behind = !state.complete() || !f.stillUnavailable(ctx)
				answers[f] = behind
			}
			if behind {
				return true
			}
		}
		return false
	}
}

// holdBack takes out of next whatever it would newly expose in a namespace that
// may be stale, and reports whether there was any. Moved endpoints, removed routes
// and tighter allow lists always pass.
func holdBack(next, served table, mayBeStale func(namespace string) bool) (held bool) {
	for host, wish := range next {
		var limit restriction
		before := served[host]
		known := before != nil && before.agrees(wish.destination)
		if known {
			limit = restriction{allow: before.AllowFrom}.and(restriction{allow: wish.AllowFrom})
			known = limit.obstacle == ""
		}
		if known && slices.Equal(limit.allow, wish.AllowFrom) || !mayBeStale(wish.namespace) {
			continue
		}
		held = true
		if known {
			wish.AllowFrom = limit.allow
		} else {
			delete(next, host)
		}
	}
	return held
}
