package resource

import (
	"context"
	"testing"
	"time"
)

func TestEveryKeepsItsIntervalUntilTheContextEnds(t *testing.T) {
	for name, every := range map[string]func(context.Context, time.Duration, func(time.Time)){"own": Every, "Go's": EveryByTicker} {
		const interval = 5 * time.Millisecond
		ctx, cancel := context.WithCancel(t.Context())
		began, calls := time.Now(), 0
		every(ctx, interval, func(time.Time) {
			if calls++; calls == 4 {
				cancel()
			}
		})
		if took := time.Since(began); calls < 4 || took < time.Duration(calls)*interval {
			t.Errorf("%s: %d calls in %v", name, calls, took)
		}
		every(ctx, time.Hour, func(time.Time) { t.Errorf("%s: a call after the end", name) })
	}
}
