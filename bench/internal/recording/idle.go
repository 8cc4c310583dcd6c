package recording

import (
	"cmp"
	"errors"
	"iter"
	"math/rand/v2"
	"slices"
	"time"
)

// IdleShape is what each node of an idle mesh causes: once a period it sends
// a heartbeat, which the hop writes to every other link as an update.
type IdleShape struct {
	Period                    time.Duration
	HeartbeatSize, UpdateSize int
}

// IdleShape takes medians, which leaves out the rarer service advertisements
// and the hop's own updates.
func (r Recording) IdleShape() (IdleShape, error) {
	var heartbeats, updates []int
	var periods []time.Duration
	last := map[int]time.Duration{}
	for _, m := range r {
		if !m.ToHop {
			updates = append(updates, m.Size)
			continue
		}
		heartbeats = append(heartbeats, m.Size)
		if before, spoke := last[m.Link]; spoke {
			periods = append(periods, m.At-before)
		}
		last[m.Link] = m.At
	}
	if len(periods) == 0 || len(updates) == 0 {
		return IdleShape{}, errors.New("the recording is too short to show a period")
	}
	return IdleShape{median(periods).Round(100 * time.Millisecond), median(heartbeats), median(updates)}, nil
}

// Schedule is the start of the traffic of a mesh of this many nodes. Their
// timers are unrelated, and the same at every call.
func (s IdleShape) Schedule(nodes int, length time.Duration) iter.Seq[Message] {
	random := rand.New(rand.NewPCG(1, 1))
	phases := make([]time.Duration, nodes)
	for i := range phases {
		phases[i] = time.Duration(random.Int64N(int64(s.Period)))
	}
	slices.Sort(phases)
	return func(yield func(Message) bool) {
		for turn := 0; ; turn++ {
			speaker := turn % nodes
			at := time.Duration(turn/nodes)*s.Period + phases[speaker] - phases[0]
			if at >= length || !yield(Message{at, speaker, true, s.HeartbeatSize}) {
				return
			}
			for link := range nodes {
				if link != speaker && !yield(Message{at, link, false, s.UpdateSize}) {
					return
				}
			}
		}
	}
}

func median[T cmp.Ordered](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
