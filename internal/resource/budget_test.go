package resource

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"
)

const mib = 1 << 20

func TestSharesNeverPassTheLimitAndLeaveRoomForMessages(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := NewBudget(16 * mib)
		leases := make([]Lease, 40)
		for i := range leases {
			leases[i] = b.Lease()
		}
		for range 200 {
			lease, want := &leases[rapid.IntRange(0, 39).Draw(t, "lease")], rapid.Int64Range(0, 32*mib).Draw(t, "want")
			lease.Force(min(want, max(lease.Size(), lease.Share())))
			var sum int64
			for i := range leases {
				sum += leases[i].Size()
			}
			if used, _ := b.Usage(); used != sum || used > 12*mib {
				t.Fatalf("the leases hold %d, and the budget counts %d", sum, used)
			}
		}
	})
}

func TestWaitersAreServedInOrderAndMayGiveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(4 * mib)
		first, large, small, last := b.Lease(), b.Lease(), b.Lease(), b.Lease()
		if err := first.Wait(t.Context(), 3*mib); err != nil {
			t.Fatal(err)
		}
		ctx, giveUp := context.WithCancel(t.Context())
		results := make(chan error, 3)
		go func() { results <- large.Wait(ctx, 2*mib) }()
		synctest.Wait()
		go func() { results <- small.Wait(t.Context(), mib) }()
		synctest.Wait()
		go func() { results <- last.Wait(t.Context(), mib) }()
		synctest.Wait()
		if len(results) > 0 {
			t.Fatal("a small lease went past a large one in the line")
		}
		giveUp()
		synctest.Wait()
		if err := errors.Join(<-results, <-results); !errors.Is(err, context.Canceled) || large.Size() != 0 || small.Size() != mib || len(results) > 0 {
			t.Fatalf("after one gave up (%v), the leases hold %d and %d", err, large.Size(), small.Size())
		}
		first.Release()
		if err := <-results; err != nil || last.Size() != mib {
			t.Fatalf("the last got %d (%v)", last.Size(), err)
		}
	})
}

func TestOneMessageGetsThroughABudgetThatIsOverdrawn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(mib)
		stalled, message := b.Lease(), b.Lease()
		stalled.Force(2 * mib)
		for range 2 {
			if err := message.Wait(t.Context(), 2*mib); err != nil {
				t.Fatal(err)
			}
		}
		if used, _ := b.Usage(); used != 4*mib || !b.Tight() {
			t.Errorf("%d bytes are counted", used)
		}
	})
}
