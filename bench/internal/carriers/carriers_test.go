package carriers

import (
	"errors"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/mirror"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestEveryWayInCrossesTheMirror(t *testing.T) {
	if !testkit.InNamespace(t) {
		return
	}
	s, err := Start(t.Context(), Options{Meshgate: testkit.Binary(t)})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	w := Workload{path: &mirror.Path{MTU: 1500, Delay: 10 * time.Millisecond, BitsPerSecond: 100e6}, measure: roundTrips(100 * time.Millisecond)}
	for _, way := range []Way{Passthrough, QUIC, TLS} {
		milliseconds, err := s.Measure(t.Context(), w, way)
		if errors.Is(err, mirror.ErrNoTUN) {
			t.Skipf("skipped: %v", err)
		}
		// A busy machine can only add to the delay.
		if err != nil || milliseconds[0] < 20 {
			t.Errorf("%s: got %v, %v", way, milliseconds, err)
		}
	}
}
