package resource

import (
	"context"
	"sync"
	"time"
)

const (
	// A route has at most maxToBackends handshakes under way, not counting those older
	// than slowHandshake. A hop gives each five seconds, so it would fail most of
	// a crowd that came at once, as when it returns to thousands of held peers.
	maxToBackends = 32
	slowHandshake = 500 * time.Millisecond
)

// Pace spares the processor of a route's backends, as the [Queue] does this process's.
type Pace chan struct{}

// NewPace returns one route's pace.
func NewPace() Pace { return make(Pace, maxToBackends) }

// Wait returns once one more handshake may start, or ctx has ended. A nil pace never waits.
func (p Pace) Wait(ctx context.Context) (done func()) {
	if p == nil {
		return func() {}
	}
	select {
	case p <- struct{}{}:
	case <-ctx.Done():
		return func() {}
	}
	leave := sync.OnceFunc(func() { <-p })
	slow := time.AfterFunc(slowHandshake, leave)
	return func() {
		slow.Stop()
		leave()
	}
}
