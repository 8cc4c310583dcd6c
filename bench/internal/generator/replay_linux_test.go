package generator

import (
	"slices"
	"testing"
	"time"

	"github.com/meshgate/meshgate/bench/internal/recording"
)

func TestAReplayKeepsItsTimesAndCountsEachMessageAfterTheWarmUp(t *testing.T) {
	g, err := New()
	if err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	schedule := recording.Recording{{Size: 100}, {At: 20 * time.Millisecond, Link: 1, ToHop: true, Size: 1}}
	for range 20 { // These overfill the socket.
		schedule = append(schedule, recording.Message{At: 50 * time.Millisecond, Link: 2, Size: 1 << 20})
	}
	began := time.Now()
	result, err := g.Replay(Run{Proxy: g.Backend, CPU: func() time.Duration { return 0 }},
		Replay{Links: 3, Schedule: slices.Values(schedule), WarmUp: 10 * time.Millisecond})
	if took := time.Since(began); err != nil || len(result.Delays) != 21 || took < 50*time.Millisecond {
		t.Errorf("counted %d messages in %s: %v", len(result.Delays), took, err)
	}
}
