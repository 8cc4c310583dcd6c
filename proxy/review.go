package proxy

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

// review checks a connection against the configuration now in force. One that
// is no longer admitted drains, unless a later review finds it admitted again.
func (c *connection) review() {
	c.mu.Lock()
	if c.awaitsRoutes {
		defer c.pair.Do(c.routeAgain)
	}
	if c.route == nil || c.stage == stageClosed {
		c.mu.Unlock()
		return
	}
	table, before, wasBarred := c.server.table.Load(), c.route, c.drainFor(byConfig) != nil
	barred := c.reassess(table)
	if barred == nil && table.noTunnel && c.origin() != nil {
		barred = because(ReasonRouteRemoved, "the tunnel was removed")
	}
	if barred == nil {
		c.stopDrain(byConfig)
	} else {
		c.startConfigDrain(barred, time.Now())
	}
	if before.NotMesh != c.route.NotMesh {
		defer c.pair.Do(c.setPrompt)
	}
	affectsSearch := c.searching() && (wasBarred != (barred != nil) || !slices.Equal(before.backends, c.route.backends))
	c.mu.Unlock()
	if affectsSearch {
		c.wake()
	}
}

// reassess moves the connection to the table's version of its route, and says
// why it may not stay, if so. It needs mu.
func (c *connection) reassess(t *table) *CloseError {
	own := t.byHost[c.route.Host]
	if own != nil {
		c.route = own
	} else if t.pending { // It came from the last process, and its route may yet come.
		if d := c.drainFor(byConfig); d != nil {
			return d.why
		}
		return nil
	}
	var dialed netip.Addr
	if c.extra != nil {
		dialed = c.extra.dialed.Addr()
	}
	// A redial would meet this route, which may be a newer, closer match.
	if match := t.match([]byte(c.sni), dialed); match != nil && match != own {
		if denial := c.denial(match); denial != nil {
			return denial
		}
		if c.stage == stageOpen && slices.Contains(match.Backends, c.backend.Address) && (match.Handler != nil) == c.handled {
			return nil // Cutting it would only bring it back to the same place.
		}
	}
	if own == nil {
		return &CloseError{Reason: ReasonRouteRemoved, Detail: "route " + c.route.Host + " was removed"}
	}
	// The backends now trust the handler to have checked whoever reaches them.
	if own.Handler != nil && !c.handled && c.stage != stageOpen {
		return &CloseError{Reason: ReasonRouteRemoved, Detail: "route " + own.Host + " no longer passes TLS through"}
	}
	return c.denial(own)
}

// followAddress reviews a tunnelled peer that has moved.
func (c *connection) followAddress() {
	c.mu.Lock()
	peer := c.peer
	if origin := c.origin(); origin != nil && c.stage != stageClosed {
		peer = cmp.Or(origin.Peer, peer)
	}
	moved := peer != c.peer
	if moved && c.admitted {
		c.server.gate.Readmit(peer.Addr())
		c.server.gate.Release(c.peer.Addr())
	}
	c.peer = peer
	c.mu.Unlock()
	if moved {
		c.review()
	}
}
