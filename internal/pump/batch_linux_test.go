package pump

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// sender models a flow of 1,300-byte records in simulated time.
type sender struct {
	gap time.Duration
	// window is how many records may be unread, or zero for any number.
	// It becomes laterWindow half-way, unless that is zero.
	window, laterWindow int
	// answerEvery is how many reads draw one in the opposite direction.
	answerEvery int
}

// simulate returns the records delivered, the wake-ups that took, when batching
// first began, and the longest that a record waited.
func (s sender) simulate(length time.Duration) (records, wakeUps int, engagedAt, longest time.Duration) {
	var meter streamMeter
	var b batch
	var oldest instant
	unread := 0
	read := func(now instant) {
		if wakeUps++; s.answerEvery > 0 && wakeUps%s.answerEvery == 0 {
			meter.answers++
		}
		if unread == 0 {
			return
		}
		if b.due == 0 && meter.observe(unread*1300, now) {
			b.begin(now)
			engagedAt = earliest(engagedAt, now-time.Hour)
		}
		if b.due != 0 {
			b.noteRead(Peer, unread*1300, now)
		}
		records, unread, longest = records+unread, 0, max(longest, now-oldest)
	}
	for now := time.Hour; now < time.Hour+length; now += s.gap {
		if s.laterWindow > 0 && now > time.Hour+length/2 {
			s.window = s.laterWindow
		}
		if unread == 0 {
			oldest = now
		}
		if s.window == 0 || unread < s.window {
			unread++
		}
		if mark, _ := b.newMark(Peer, highestMark); unread*1300 >= mark {
			read(now)
		} else if now >= b.due {
			b.beginFlush(now)
			read(now)
			b.endFlush(now)
		}
	}
	return records, wakeUps, engagedAt, longest
}

func TestASteadyStreamIsBatchedSoonAndStaysSo(t *testing.T) {
	records, wakeUps, engagedAt, longest := sender{gap: 50 * time.Microsecond, answerEvery: 4}.simulate(2 * time.Second)
	if engagedAt == 0 || engagedAt > 50*time.Millisecond || wakeUps > records/8 || longest > flushInterval {
		t.Errorf("it engaged after %s, and %d records took %d wake-ups and waited up to %s", engagedAt, records, wakeUps, longest)
	}
}

func TestAFlowThatWaitsForItsBytesKeepsItsSpeed(t *testing.T) {
	const gap, length = 10 * time.Microsecond, 2 * time.Second
	for _, window := range []int{1, 2, 8, 32, 64, 85, 95} {
		for _, s := range []sender{{gap: gap, window: window}, {gap: gap, laterWindow: window}} {
			records, _, _, _ := s.simulate(length)
			if share := float64(records) / float64(length/gap); share < 0.94 {
				t.Errorf("%+v kept %.2f of its speed", s, share)
			}
		}
	}
}

func TestConversationsAndTricklesAreNeverDelayed(t *testing.T) {
	for name, s := range map[string]sender{
		"ping-pong": {gap: 30 * time.Microsecond, window: 1, answerEvery: 1},
		"trickle":   {gap: time.Millisecond},
	} {
		if _, _, engagedAt, _ := s.simulate(2 * time.Second); engagedAt != 0 {
			t.Errorf("%s was batched after %s", name, engagedAt)
		}
	}
}

func TestAPromptPairLeavesItsBatchAndNeverBeginsAnother(t *testing.T) {
	r := newRig(t, tunedEngine(1, 1))
	ends, p := r.connect(), r.latest.Load().pair.(*pair)
	defer ends[Peer].Close()
	defer ends[Backend].Close()
	// stream plays the reads of a stream on the pair's turn, where no delay can break it.
	stream := func(then func()) (batching bool, mark int) {
		done := make(chan struct{})
		p.Do(func() {
			defer close(done)
			for range 4 * streamReads {
				p.noteRead(Peer, 1300)
			}
			then()
			batching, mark = p.batching() || len(p.loop.batched) > 0, option(p.legs[Peer].fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT)
		})
		<-done
		return batching, mark
	}
	if batching, mark := stream(func() {}); !batching || mark == 1 {
		t.Fatalf("a stream is not batched: its mark is %d", mark)
	}
	for _, then := range []func(){func() { p.SetPrompt(true) }, func() {}} {
		if batching, mark := stream(then); batching || mark != 1 {
			t.Errorf("it is batched: %v, with a mark of %d", batching, mark)
		}
	}
}
