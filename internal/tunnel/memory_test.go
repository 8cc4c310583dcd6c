package tunnel

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/meshgate/meshgate/internal/resource"
)

// The QUIC carrier's own windows rely on these bounds.
func TestWindowsStayWithinTheSitesPool(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		memory := resource.NewBudget(0)
		shared := new(Group)
		windows := make([]window, rapid.IntRange(1, 100).Draw(t, "links"))
		now := time.Now()
		for i := range windows {
			w := &windows[i]
			*w = window{loan: loan{shared, memory.Lease()}, size: OwnWindow}
			for range rapid.IntRange(0, 30).Draw(t, "grants") {
				now = now.Add(rapid.SampledFrom([]time.Duration{0, 0, 0, 0, 0, 0, time.Second / 2, time.Minute}).Draw(t, "pause"))
				w.grant(now, time.Millisecond, w.size/rapid.IntRange(1, 5).Draw(t, "part"))
				if w.size < OwnWindow || w.bufferSize() > OwnWindow+MaxLoan || lent(memory) > PoolSize {
					t.Fatalf("a window of %d holds %d, with %d lent", w.size, w.bufferSize(), lent(memory))
				}
			}
		}
		for i := range windows {
			windows[i].resize(0, 0)
		}
		if lent(memory) != 0 {
			t.Fatalf("%d bytes are still lent", lent(memory))
		}
	})
}

func TestABusyWindowBorrowsAndASlowOneGivesBack(t *testing.T) {
	memory := resource.NewBudget(0)
	w, now := window{loan: loan{&Group{}, memory.Lease()}, size: OwnWindow}, time.Now()
	drain := func(pause time.Duration) {
		now = now.Add(pause)
		w.grant(now, 50*time.Millisecond, 0)
	}
	for range 10 {
		drain(50 * time.Millisecond)
	}
	if lent(memory) != MaxLoan {
		t.Errorf("a busy window holds %d", lent(memory))
	}
	if drain(time.Minute); lent(memory) != 0 {
		t.Errorf("a slow window holds %d", lent(memory))
	}
}

func lent(memory *resource.Budget) int64 {
	used, _ := memory.Usage()
	return used
}
