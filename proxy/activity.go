package proxy

import (
	"github.com/meshgate/meshgate/internal/activity"
	"github.com/meshgate/meshgate/internal/pump"
)

// moved returns the bytes that have been delivered. The data path counts them
// anyway, so telling what a link is doing costs it nothing.
func (c *connection) moved() activity.Bytes {
	return activity.Bytes{Up: c.tally[pump.Peer].Load(), Down: c.tally[pump.Backend].Load()}
}

// activity needs mu.
func (c *connection) activity() string {
	if c.stage != stageOpen || c.route != nil && c.route.NotMesh {
		return activity.Idle
	}
	return c.meter.Activity(c.moved())
}

// sample feeds the connection's meter, once in each [activity.Interval].
func (c *connection) sample() {
	c.mu.Lock()
	c.meter.Sample(c.moved())
	wantsQueue := c.stage == stageOpen && c.meter.WantsQueue()
	var handled *Conn
	if c.extra != nil {
		handled = c.extra.conn
	}
	c.mu.Unlock()
	switch {
	case !wantsQueue:
	case handled != nil:
		c.sampleQueue(handled.queues().Unacked)
	default:
		c.pair.Do(func() {
			peer, backend := c.pair.Sample(pump.Peer), c.pair.Sample(pump.Backend)
			c.sampleQueue(peer.Unacked + peer.Held + backend.Unacked + backend.Held)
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
	c.meter.Queued(c.moved(), queued)
}

// transferring reports whether closing some connection now could fail a job.
func (s *Server) transferring() bool {
	for _, c := range s.snapshot() {
		c.mu.Lock()
		busy := c.activity() == activity.Transfer
		c.mu.Unlock()
		if busy {
			return true
		}
	}
	return false
}
