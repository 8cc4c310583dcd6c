package tunnel

import "time"

const (
	// batchPause lets a stream's next records gather in the socket they come from.
	batchPause = time.Millisecond
	// fullBatch is a write that leaves little to gain.
	fullBatch = 16 << 10
	// A writer is streaming after this many writes, each within batchPause of the last.
	minStreak = 8
	maxStreak = 4096
)

// batcher decides when a writer should pause. A job is a stream of records
// that are each a little larger than a packet, so sent one by one they cost two
// packets and several wake-ups apiece.
//
// A pause that gathers nothing, as with a writer that waits for an answer,
// doubles the streak that it takes to try again.
type batcher struct {
	// returned is when the last write ended, with its pause.
	returned time.Time
	paused   bool
	// largest is the largest write of the streak that led to the pauses.
	largest        int
	streak, needed int
}

// After returns how long to pause after a write of size bytes that ran from begun to ended.
func (b *batcher) After(size int, begun, ended time.Time) (pause time.Duration) {
	b.needed = max(b.needed, minStreak)
	switch {
	case size >= fullBatch:
	case b.paused && size < 2*b.largest:
		b.streak, b.largest, b.needed = 0, 0, min(2*b.needed, maxStreak)
	case b.paused:
		b.needed, pause = max(b.needed/2, minStreak), batchPause
	case begun.Sub(b.returned) > batchPause:
		b.streak, b.largest = 0, 0
	case b.streak < b.needed:
		b.streak++
		b.largest = max(b.largest, size)
	default:
		pause = batchPause
	}
	b.paused, b.returned = pause > 0, ended.Add(pause)
	return pause
}
