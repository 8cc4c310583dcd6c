package activity

import "slices"

const (
	maxWitnesses = 5
	// mostUp is more than a silent job's node sends in a sample, and less than any answer to an opening.
	mostUp = 600
)

// Link counts bytes. It may be asked from any goroutine.
type Link interface{ Moved() Bytes }

// Witnesses are a few links of one hop that were quiet at their last sample.
// The hop sends every link the same routing updates, and these are sent little else.
type Witnesses []witness

type witness struct {
	link    Link
	sampled Bytes
}

// With adds a link that has just been sampled, if it is quiet and there is room.
func (w Witnesses) With(link Link, m *Meter) Witnesses {
	if len(w) == maxWitnesses || m.hold > 0 || m.samples[0].up >= mostUp {
		return w
	}
	return append(w, witness{link, m.total})
}

// Updates returns the routing updates that have been sent to a link since the
// last samples, or zero if no other link can tell.
func (w Witnesses) Updates(to Link) uint64 {
	seen := make([]uint64, 0, maxWitnesses)
	for _, other := range w {
		// One that answers is being sent a job.
		moved := other.link.Moved()
		if other.link != to && moved.Up-other.sampled.Up < mostUp {
			seen = append(seen, moved.Down-other.sampled.Down)
		}
	}
	if len(seen) == 0 {
		return 0
	}
	// The median leaves out a link that is dark, and one that has yet to answer.
	slices.Sort(seen)
	return seen[(len(seen)-1)/2]
}
