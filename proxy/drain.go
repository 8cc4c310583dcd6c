package proxy

import "time"

// This file has the one way in which the server ends a connection with notice.
// A reload (review.go), a shutdown and an upgrade (shutdown.go) differ only in
// the reason and the deadline that they give.

// drainCause tells a connection's drains apart. It may have one of each, since a
// reload can call off the first and never the second.
type drainCause uint8

const (
	byConfig drainCause = iota
	byShutdown
	drainCauses
)

// drain is a close that is due. The connection's mu guards it.
type drain struct {
	why   *CloseError
	since time.Time
	timer *time.Timer
}

// drainFor returns the connection's drain for a cause, or nil. It needs mu.
func (c *connection) drainFor(cause drainCause) *drain {
	if c.extra == nil {
		return nil
	}
	return c.extra.drains[cause]
}

// startDrain closes the connection when period has passed from since. If it is
// draining for that cause already, only the reason changes. It needs mu.
func (c *connection) startDrain(cause drainCause, why *CloseError, since time.Time, period time.Duration) {
	if d := c.drainFor(cause); d != nil {
		d.why = why
	} else if c.stage != stageClosed {
		d := &drain{why: why, since: since}
		d.timer = time.AfterFunc(period-time.Since(since), func() { c.drainIsDue(cause, d) })
		c.extras().drains[cause] = d
	}
}

// stopDrain needs mu.
func (c *connection) stopDrain(cause drainCause) {
	if d := c.drainFor(cause); d != nil {
		d.timer.Stop()
		c.extra.drains[cause] = nil
	}
}

func (c *connection) drainIsDue(cause drainCause, d *drain) {
	c.review() // A dial that has ended meanwhile can make the connection admissible again.
	c.mu.Lock()
	due, why := c.drainFor(cause) == d, d.why
	c.mu.Unlock()
	if due {
		c.interrupt(why)
	}
}
