package backend

import "slices"

// Choose returns the best backend that is not among those tried, or nil. Those
// that are up come first, in order, or least busy first if leastBusy is set.
func Choose(backends, tried []*Backend, leastBusy bool) *Backend {
	if len(backends) == 1 && len(tried) == 0 {
		return backends[0]
	}
	var best *Backend
	var bestRank int
	for _, b := range backends {
		if slices.Contains(tried, b) {
			continue
		}
		rank := b.rank()
		if best == nil || rank < bestRank || leastBusy && rank == bestRank && b.Active() < best.Active() {
			best, bestRank = b, rank
		}
	}
	return best
}

func (b *Backend) rank() int {
	switch {
	case !b.Up():
		return 2
	case b.demoted():
		return 1
	default:
		return 0
	}
}
