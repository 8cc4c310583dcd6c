package kube

import "slices"

// doubts has a test for each feed that was not current when a snapshot was taken, by its
// namespace. The test says whether the feed is behind, or its kind has only just become readable.
type doubts map[string][]func() bool

// mayBeStale reports whether a namespace may hold a restriction that the snapshot lacks.
func (d doubts) mayBeStale(namespace string) bool {
	return slices.ContainsFunc(slices.Concat(d[namespace], d[allNamespaces]), func(behind func() bool) bool { return behind() })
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
