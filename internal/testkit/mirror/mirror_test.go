package mirror

import (
	"slices"
	"testing"
	"time"
)

func TestTheBottleneckPacesQueuesAndLoses(t *testing.T) {
	now := time.Now()
	link := bottleneck{Path: Path{Delay: time.Second, BitsPerSecond: 800e3}}
	var arrivals []time.Duration
	for range 10 {
		if due, passes := link.admit(now, 2000); passes {
			arrivals = append(arrivals, due.Sub(now).Round(time.Millisecond))
		}
	}
	if want := []time.Duration{1020 * time.Millisecond, 1040 * time.Millisecond, 1060 * time.Millisecond}; !slices.Equal(arrivals, want) {
		t.Errorf("got %v, want %v", arrivals, want)
	}
	link.Loss = 1
	if _, passes := link.admit(now.Add(time.Hour), 1); passes {
		t.Error("a packet passed a path that loses all")
	}
}
