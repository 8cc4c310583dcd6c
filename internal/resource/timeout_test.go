package resource

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestATimerThatIsOnTimeFiresOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		ctx, cancel := WithTimeout(t.Context(), time.Minute)
		defer cancel()
		<-ctx.Done()
		if took := time.Since(began); took != time.Minute || !errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
			t.Errorf("it ended after %s with %v", took, context.Cause(ctx))
		}
	})
}

func TestALateTimerLeavesTimeToReadWhatHasCome(t *testing.T) {
	for _, answered := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var fired atomic.Bool
			timer := AfterFunc(time.Second, func() { fired.Store(true) })
			timer.mu.Lock()
			timer.due = timer.due.Add(-10 * time.Second) // As if the process had stood still.
			timer.mu.Unlock()
			time.Sleep(time.Second + MaxGrace/2)
			if fired.Load() || answered && !timer.Stop() {
				t.Fatal("it fired without grace")
			}
			time.Sleep(MaxGrace)
			if fired.Load() == answered || timer.Stop() {
				t.Errorf("with an answer (%t), fired is %t", answered, fired.Load())
			}
		})
	}
}
