package carrier

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/tunnel"
)

func TestCreditStaysWithinQUICsWindows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		memory := resource.NewBudget(0)
		shared := tunnel.NewQuota(memory)
		windows := make([]window, rapid.IntRange(1, 100).Draw(t, "streams"))
		now := time.Now()
		for i := range windows {
			w := &windows[i]
			*w = newWindow(shared)
			for range rapid.IntRange(0, 30).Draw(t, "reads") {
				now = now.Add(rapid.SampledFrom([]time.Duration{0, 0, 0, 0, 0, 0, time.Second / 2, time.Minute}).Draw(t, "pause"))
				before := w.limit
				if w.consume(w.outstanding() / rapid.IntRange(1, 5).Draw(t, "part")) {
					w.grant(now, time.Millisecond)
				}
				if w.limit < before || w.outstanding() == 0 || w.outstanding() > quicStreamWindow*3/4 {
					t.Fatalf("the limit went from %d to %d, with %d read", before, w.limit, w.read)
				}
			}
		}
		promised := (tunnel.MaxStreams - len(windows)) * tunnel.OwnWindow
		for i := range windows {
			promised += windows[i].outstanding()
			windows[i].release()
		}
		if promised > quicConnectionWindow*3/4 || lent(memory) != 0 {
			t.Fatalf("%d bytes were promised, and %d are still lent", promised, lent(memory))
		}
	})
}

func TestABusyStreamBorrowsAndASlowOneGivesBack(t *testing.T) {
	memory := resource.NewBudget(0)
	shared := tunnel.NewQuota(memory)
	w, now := newWindow(shared), time.Now()
	drain := func(pause time.Duration) {
		now = now.Add(pause)
		w.consume(w.outstanding())
		w.grant(now, 50*time.Millisecond)
	}
	for range 10 {
		drain(50 * time.Millisecond)
	}
	if lent(memory) != tunnel.MaxLoan {
		t.Errorf("a busy stream holds %d", lent(memory))
	}
	if drain(time.Minute); lent(memory) != 0 {
		t.Errorf("a slow stream holds %d", lent(memory))
	}
}

func lent(memory *resource.Budget) int64 {
	used, _ := memory.Usage()
	return used
}
