package pump

import (
	"testing"
	"time"
)

// sender models a flow of 1,300-byte records in simulated time.
type sender struct {
	gap time.Duration
	// window is how many records may be unread, or zero for any number.
	window int
	// answerEvery is how many reads draw one in the opposite direction.
	answerEvery int
}

// simulate returns the records delivered, the wake-ups that took, and when
// batching first began.
func (s sender) simulate(length time.Duration) (records, wakeUps int, engagedAt time.Duration) {
	var meter streamMeter
	var nextFlush instant
	unread := 0
	read := func(now instant) {
		if wakeUps++; s.answerEvery > 0 && wakeUps%s.answerEvery == 0 {
			meter.answers++
		}
		if unread > 0 && meter.observe(unread*1300, now) {
			nextFlush, engagedAt = now+flushInterval, earliest(engagedAt, now-time.Hour)
		}
		records, unread = records+unread, 0
	}
	for now := time.Hour; now < time.Hour+length; now += s.gap {
		if s.window == 0 || unread < s.window {
			unread++
		}
		if !meter.batching() {
			read(now)
		} else if now >= nextFlush {
			read(now)
			meter.judge(now)
			nextFlush = now + flushInterval
		}
	}
	return records, wakeUps, engagedAt
}

func TestASteadyStreamIsBatchedSoonAndStaysSo(t *testing.T) {
	records, wakeUps, engagedAt := sender{gap: 50 * time.Microsecond, answerEvery: 4}.simulate(2 * time.Second)
	if engagedAt == 0 || engagedAt > 50*time.Millisecond || wakeUps > records/8 {
		t.Errorf("it engaged after %s, and %d records took %d wake-ups", engagedAt, records, wakeUps)
	}
}

func TestAFlowThatWaitsForItsBytesKeepsItsSpeed(t *testing.T) {
	const gap, length = 10 * time.Microsecond, 2 * time.Second
	for _, window := range []int{1, 8, 32, 64, 85, 95} {
		records, _, _ := sender{gap: gap, window: window}.simulate(length)
		if share := float64(records) / float64(length/gap); share < 0.94 {
			t.Errorf("with a window of %d it kept %.2f of its speed", window, share)
		}
	}
}

func TestConversationsAndTricklesAreNeverDelayed(t *testing.T) {
	for name, s := range map[string]sender{
		"ping-pong": {gap: 30 * time.Microsecond, window: 1, answerEvery: 1},
		"trickle":   {gap: time.Millisecond},
	} {
		if _, _, engagedAt := s.simulate(2 * time.Second); engagedAt != 0 {
			t.Errorf("%s was batched after %s", name, engagedAt)
		}
	}
}
