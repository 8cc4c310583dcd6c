package tunnel

import (
	"testing"
	"time"
)

// pauses counts those that 10,000 writes draw, when each follows the last after gap.
func pauses(gap time.Duration, size func(afterPause bool) int) (count int) {
	var b batcher
	now, pause := time.Now(), time.Duration(0)
	for range 10_000 {
		now = now.Add(pause + gap)
		if pause = b.After(size(pause > 0), now, now); pause > 0 {
			count++
		}
	}
	return count
}

func TestOnlyAStreamThatGainsFromItIsPaused(t *testing.T) {
	gathering := func(afterPause bool) int {
		if afterPause {
			return 12_650
		}
		return 1265
	}
	for name, c := range map[string]struct {
		gap         time.Duration
		size        func(bool) int
		least, most int
	}{
		"a job's records":    {100 * time.Microsecond, gathering, 9_900, 10_000},
		"occasional records": {10 * time.Millisecond, gathering, 0, 0},
		"ping-pong":          {100 * time.Microsecond, func(bool) int { return 256 }, 1, 12},
		"bulk":               {0, func(bool) int { return 2 * fullBatch }, 0, 0},
	} {
		if got := pauses(c.gap, c.size); got < c.least || got > c.most {
			t.Errorf("%s: %d pauses, want %d to %d", name, got, c.least, c.most)
		}
	}
}
