package proxy

import (
	"errors"
	"strings"
	"time"

	"github.com/meshgate/meshgate/internal/activity"
)

// This file has the one way in which the server ends a connection with notice.
// A reload (review.go), a shutdown and an upgrade (shutdown.go) differ only in
// the reason and the deadline that they give.
//
// A cut fails a job only while the job is being uploaded. So a link that is
// transferring at its deadline stays until its first quiet moment, for up to
// TransferDrain more. A source that is no longer allowed gets no such time.

const (
	// drainPoll is how often a drain that waits for a transfer looks again.
	drainPoll = 100 * time.Millisecond
	// A route's links close paceStep apart, or closer if that would take more
	// than maxPace. Each redials 5 s later, and the hop then meets the same pace.
	paceStep, maxPace = 20 * time.Millisecond, 2 * time.Second
)

var errTransferCut = errors.New("a transfer was cut, so its job may fail")

// drainCause tells a connection's drains apart. It may have one of each, since a
// reload must not call off a stop's.
type drainCause uint8

const (
	byConfig drainCause = iota
	byShutdown
	drainCauses
)

// drain is a close that is due. The connection's mu guards it.
type drain struct {
	why *CloseError
	// limit is when even a transfer is cut.
	since, limit time.Time
	timer        *time.Timer
	// paced says that the link was free to close, and has waited for its place among the others.
	paced bool
}

// drainFor returns the connection's drain for a cause, or nil. It needs mu.
func (c *connection) drainFor(cause drainCause) *drain {
	if c.extra == nil {
		return nil
	}
	return c.extra.drains[cause]
}

// startDrain closes the connection when period has passed from wanted.since. If it
// is draining for that cause already, only the reason changes. It needs mu.
func (c *connection) startDrain(cause drainCause, wanted drain, period time.Duration) {
	if d := c.drainFor(cause); d != nil {
		d.why = wanted.why
	} else if c.stage != stageClosed {
		d := new(wanted)
		d.timer = time.AfterFunc(period-time.Since(d.since), func() { c.drainIsDue(cause, d) })
		c.extras().drains[cause] = d
	}
}

// startConfigDrain drains a connection that the configuration no longer admits. It needs mu.
func (c *connection) startConfigDrain(why *CloseError, since time.Time) {
	timeouts := c.timeouts()
	limit := since.Add(timeouts.Drain).Add(timeouts.TransferDrain)
	c.startDrain(byConfig, drain{why: why, since: since, limit: limit}, timeouts.Drain)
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
	var why *CloseError
	c.mu.Lock()
	switch {
	case c.drainFor(cause) != d:
	case d.why.Reason == ReasonDenied:
		why = d.why
	case time.Now().Before(d.limit) && c.activity() == activity.Transfer:
		d.paced = true // Its quiet moment may be too short to wait in.
		d.timer.Reset(drainPoll)
	case !d.paced:
		d.paced = true
		d.timer.Reset(c.closeDelay())
	default:
		why = d.why
	}
	c.mu.Unlock()
	if why != nil {
		c.cut(why)
	}
}

// closeDelay gives each of a route's links its own delay, with no list of them:
// multiples of the golden ratio spread any run of IDs evenly. It needs mu.
func (c *connection) closeDelay() time.Duration {
	const steps, goldenSteps = 1 << 16, 40503
	if c.route == nil {
		return 0
	}
	span := min(time.Duration(c.counters.Active.Load()-1)*paceStep, maxPace)
	return span * time.Duration(c.id*goldenSteps%steps) / steps
}

// cut is interrupt, with a word for the log if the link is transferring.
func (c *connection) cut(why *CloseError) {
	c.mu.Lock()
	if c.activity() == activity.Transfer {
		detail := strings.TrimPrefix(why.Detail+"; "+errTransferCut.Error(), "; ")
		why = &CloseError{Reason: why.Reason, Detail: detail, Err: errTransferCut}
	}
	c.mu.Unlock()
	c.interrupt(why)
}
