package carrier

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestCreditStaysWithinQUICsWindows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var shared pool
		windows := make([]window, rapid.IntRange(1, 100).Draw(t, "streams"))
		now := time.Now()
		for i := range windows {
			w := &windows[i]
			*w = newWindow(&shared)
			for range rapid.IntRange(0, 30).Draw(t, "reads") {
				now = now.Add(rapid.SampledFrom([]time.Duration{0, 0, 0, 0, 0, 0, time.Second / 2, time.Minute}).Draw(t, "pause"))
				before := w.limit
				if w.consume(int(w.outstanding()) / rapid.IntRange(1, 5).Draw(t, "part")) {
					w.grant(now, time.Millisecond)
				}
				if w.limit < before || w.outstanding() == 0 || w.outstanding() > quicStreamWindow*3/4 {
					t.Fatalf("the limit went from %d to %d, with %d read", before, w.limit, w.read)
				}
			}
		}
		promised := uint64(MaxStreams-len(windows)) * ownWindow
		for i := range windows {
			promised += windows[i].outstanding()
			windows[i].release()
		}
		if promised > quicConnectionWindow*3/4 || shared.lent != 0 {
			t.Fatalf("%d bytes were promised, and %d are still lent", promised, shared.lent)
		}
	})
}

func TestABusyStreamBorrowsAndASlowOneGivesBack(t *testing.T) {
	var shared pool
	w, now := newWindow(&shared), time.Now()
	drain := func(pause time.Duration) {
		now = now.Add(pause)
		w.consume(int(w.outstanding()))
		w.grant(now, 50*time.Millisecond)
	}
	for range 10 {
		drain(50 * time.Millisecond)
	}
	if shared.lent != poolSize/poolShare {
		t.Errorf("a busy stream holds %d", shared.lent)
	}
	if drain(time.Minute); shared.lent != 0 {
		t.Errorf("a slow stream holds %d", shared.lent)
	}
}
