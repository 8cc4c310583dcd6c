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
