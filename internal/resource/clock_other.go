//go:build !linux

package resource

import (
	"context"
	"time"
)

// processTime returns 0, as only Linux has a quota to count it against.
func processTime() time.Duration { return 0 }

// Every calls do once in each interval, until ctx ends. It skips the calls that it is too late for.
func Every(ctx context.Context, interval time.Duration, do func(now time.Time)) {
	EveryByTicker(ctx, interval, do)
}
