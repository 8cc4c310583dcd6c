package resource

import (
	"context"
	"time"
)

// EveryByTicker is [Every] on Go's own timers.
func EveryByTicker(ctx context.Context, interval time.Duration, do func(now time.Time)) {
	for ticks := time.Tick(interval); ; {
		select {
		case <-ctx.Done():
			return
		case now := <-ticks:
			do(now)
		}
	}
}

// Sleep waits for a duration, and reports false if ctx ends first.
func Sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}

// Signal wakes the goroutine that waits on a channel of capacity one. Signals that wait count as one.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
