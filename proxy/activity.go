package proxy

import (
	"github.com/meshgate/meshgate/internal/activity"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/proxy/internal/backend"
)

// witnesses holds, for each backend, the links that show its routing updates. It never changes once it is stored.
type witnesses map[*backend.Backend]activity.Witnesses

// Moved returns the bytes that have been delivered. The data path counts them
// anyway, so telling what a link is doing costs it nothing.
func (c *connection) Moved() activity.Bytes {
	return activity.Bytes{Up: c.tally[pump.Peer].Load(), Down: c.tally[pump.Backend].Load()}
}

// isLink needs mu.
func (c *connection) isLink() bool {
	return c.stage == stageOpen && (c.route == nil || !c.route.NotMesh)
}

// updates returns the routing updates since the last sample. It needs mu.
func (c *connection) updates() uint64 {
	return (*c.server.witnesses.Load())[c.backend].Updates(c)
}

// activity needs mu.
func (c *connection) activity() string {
	if !c.isLink() {
		return activity.Idle
	}
	return c.meter.Activity(c.Moved(), c.updates())
}

// sample feeds the connection's meter, once in each [activity.Interval], and offers it as a
// witness of the next. It also finds what status needs to know.
func (c *connection) sample(next witnesses) {
	c.mu.Lock()
	c.meter.Sample(c.Moved(), c.updates())
	if c.isLink() {
		next[c.backend] = next[c.backend].With(c, &c.meter)
	}
	open, answering := c.stage == stageOpen, c.answeringBackend()
	wantsQueue, wantsPath := open && c.meter.WantsQueue(), open && c.pathIsDue()
	var handled *Conn
	if c.extra != nil {
		handled = c.extra.conn
	}
	c.mu.Unlock()
	if answering != nil {
		answering.Answered()
	}
	if wantsPath {
		c.samplePath(handled)
	}
	switch {
	case !wantsQueue:
	case handled != nil:
		c.sampleQueue(handled.queues().Unacked)
	default:
		c.pair.Do(func() {
			peer, hop := c.pair.Sample(pump.Peer), c.pair.Sample(pump.Backend)
			c.sampleQueue(peer.Unacked + peer.Held + hop.Unacked + hop.Held)
		})
	}
}

func (c *connection) sampleQueue(queued int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if origin := c.origin(); origin != nil {
		queued += origin.Backlog
	}
	if c.extra != nil && c.extra.way != nil {
		queued += c.extra.way.Backlog()
	}
	c.meter.Queued(c.Moved(), queued)
}

// transferring reports whether closing the connection now could fail a job.
func (c *connection) transferring() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.activity() == activity.Transfer
}
