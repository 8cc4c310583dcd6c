package proxy

import (
	"net/netip"
	"slices"
	"time"
)

// review holds a connection against the configuration now in force. One that
// is no longer admitted is doomed: it closes after the drain timeout, unless a
// later review finds it admitted again.
func (c *connection) review() {
	c.mu.Lock()
	if c.route == nil || c.stage == stageClosed {
		c.mu.Unlock()
		return
	}
	table, before, wasDoomed := c.server.table.Load(), c.route, c.doomed()
	if objection := c.reassess(table); objection == nil {
		c.reprieve()
	} else {
		if !wasDoomed {
			c.condemn(time.Now(), table.timeouts.Drain)
		}
		c.extra.doomedBy = objection
	}
	changed := wasDoomed != c.doomed() || !slices.Equal(before.backends, c.route.backends)
	searching := c.stage == stageDialing || c.stage == stageHeld
	c.mu.Unlock()
	if searching && changed {
		c.wake()
	}
}

// reassess moves the connection to the table's version of its route, and says
// why it may not stay, if so. It needs mu.
func (c *connection) reassess(t *table) *CloseError {
	own := t.byHost[c.route.Host]
	if own != nil {
		c.route = own
	}
	var dialed netip.Addr
	if c.extra != nil {
		dialed = c.extra.dialed.Addr()
	}
	// A redial would meet this route, which may be a newer, closer match.
	if match := t.match([]byte(c.sni), dialed); match != nil && match != own {
		if objection := c.objection(match); objection != nil {
			return objection
		}
		if c.stage == stageOpen && slices.Contains(match.Backends, c.backend.Address) && (match.Handler != nil) == c.handled {
			return nil // Cutting it would only bring it back to the same place.
		}
	}
	if own == nil {
		return &CloseError{ReasonRouteRemoved, "route " + c.route.Host + " was removed"}
	}
	// The backends now trust the handler to have checked whoever reaches them.
	if own.Handler != nil && !c.handled && c.stage != stageOpen {
		return &CloseError{ReasonRouteRemoved, "route " + own.Host + " no longer passes TLS through"}
	}
	return c.objection(own)
}

// doomed needs mu.
func (c *connection) doomed() bool { return c.extra != nil && c.extra.doom != nil }

// standing returns the connection's route, and why it is doomed, if it is.
func (c *connection) standing() (*route, *CloseError) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.doomed() {
		return c.route, nil
	}
	return c.route, c.extra.doomedBy
}

// condemn needs mu.
func (c *connection) condemn(since time.Time, drain time.Duration) {
	extra := c.extras()
	extra.doomedAt = since
	extra.doom = time.AfterFunc(drain-time.Since(since), func() {
		c.mu.Lock()
		var objection *CloseError
		if c.doomed() && extra.doomedAt.Equal(since) {
			objection = c.reassess(c.server.table.Load())
		}
		c.mu.Unlock()
		if objection != nil {
			c.interrupt(objection)
		} else {
			c.review() // A dial that ended meanwhile can lift the objection.
		}
	})
}

// reprieve needs mu.
func (c *connection) reprieve() {
	if c.doomed() {
		c.extra.doom.Stop()
		c.extra.doom = nil
	}
}

// moveTo follows a tunnelled peer to a new address.
func (c *connection) moveTo(peer netip.AddrPort) {
	c.mu.Lock()
	moved := peer.IsValid() && peer != c.peer && c.stage != stageClosed
	if moved && c.admitted {
		c.server.gate.Readmit(peer.Addr())
		c.server.gate.Release(c.peer.Addr())
	}
	if moved {
		c.peer = peer
	}
	c.mu.Unlock()
	if moved {
		c.review()
	}
}
