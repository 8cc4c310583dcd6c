package tunnelrows

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestBothWaysInCrossTheMirror(t *testing.T) {
	if !testkit.InNamespace(t) {
		return
	}
	s, err := Start(t.Context(), Options{Meshgate: testkit.Binary(t)})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	w := Workload{path: &impairment{delay: 10 * time.Millisecond, bitsPerSecond: 100e6}, measure: roundTrips(100 * time.Millisecond)}
	for _, tunnelled := range []bool{false, true} {
		milliseconds, err := s.Measure(t.Context(), w, tunnelled)
		if errors.Is(err, errNoTUN) {
			t.Skipf("skipped: %v", err)
		}
		// A busy machine can only add to the delay.
		if err != nil || milliseconds[0] < 20 {
			t.Errorf("tunnelled %t: got %v, %v", tunnelled, milliseconds, err)
		}
	}
}

func TestTheBottleneckPacesQueuesAndLoses(t *testing.T) {
	now := time.Now()
	link := bottleneck{impairment: impairment{delay: time.Second, bitsPerSecond: 800e3}}
	var arrivals []time.Duration
	for range 10 {
		if due, passes := link.admit(now, 2000); passes {
			arrivals = append(arrivals, due.Sub(now).Round(time.Millisecond))
		}
	}
	if want := []time.Duration{1020 * time.Millisecond, 1040 * time.Millisecond, 1060 * time.Millisecond}; !slices.Equal(arrivals, want) {
		t.Errorf("got %v, want %v", arrivals, want)
	}
	link.loss = 1
	if _, passes := link.admit(now.Add(time.Hour), 1); passes {
		t.Error("a packet passed a path that loses all")
	}
}
