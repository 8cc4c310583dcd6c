package proxy

import (
	"errors"
	"net/netip"
)

// This file runs a passthrough connection's search for a backend on its pair's
// turn, so nothing here may block.

var (
	errDialTimeout = errors.New("no answer within the dial timeout")
	errGaveUp      = &CloseError{ReasonPeerClosed, "it gave up while it waited for a backend"}
)

// connect dials the next backend, or holds or refuses the peer.
func (c *connection) connect() {
	c.setup.search.attempt++
	next, refusal := c.nextBackend()
	switch {
	case refusal != nil:
		c.close(refusal)
	case next == nil:
		c.setStage(stageHeld)
		c.pair.SetDeadline(c.holdLeft())
		if c.setup.peerFinished {
			c.PeerFinished()
		}
	default:
		if addrs := next.Addrs(); addrs != nil {
			c.dial(addrs)
		} else {
			c.resolve()
		}
	}
}

func (c *connection) resolve() {
	b, attempt := c.backend, c.setup.search.attempt
	c.setup.search.addrs = nil
	c.pair.SetDeadline(c.dialTime())
	c.server.background.Go(func() {
		addrs, err := b.Resolve(c.server.ctx)
		c.pair.Do(func() {
			switch {
			case c.stage != stageDialing || c.setup.search.attempt != attempt:
			case err != nil:
				c.Dialed(netip.AddrPort{}, err)
			default:
				c.dial(addrs)
			}
		})
	})
}

func (c *connection) dial(addrs []netip.AddrPort) {
	c.setup.search.addrs = addrs
	c.pair.SetDeadline(c.dialTime())
	if err := c.pair.Dial(addrs[0]); err != nil {
		c.Dialed(netip.AddrPort{}, err)
	}
}

// Dialed implements [pump.Owner].
func (c *connection) Dialed(local netip.AddrPort, err error) {
	addrs := c.setup.search.addrs
	if err == nil {
		c.open(addrs[0], local)
	} else if len(addrs) > 1 && !c.holdIsOver() {
		c.dial(addrs[1:])
	} else if refusal := c.dialFailed(err); refusal != nil {
		c.close(refusal)
	} else {
		c.connect()
	}
}

func (c *connection) open(addr, local netip.AddrPort) {
	c.dialSucceeded(addr, local)
	prefix, err := c.proxyPrefix()
	if err != nil {
		c.close(&CloseError{ReasonNoBackend, "cannot write a PROXY header: " + err.Error()})
		return
	}
	c.endSetup()
	c.pair.Forward(prefix)
	c.pair.SetDeadline(c.timeouts().BackendReply)
}

func (c *connection) searchExpired() {
	if c.stage == stageHeld {
		c.connect()
		return
	}
	if c.givingUp() {
		c.closeWith(nil, errGaveUp)
		return
	}
	c.pair.CancelDial()
	c.Dialed(netip.AddrPort{}, errDialTimeout)
}

// reconsider starts a new round after a backend or the route has changed.
func (c *connection) reconsider() {
	if c.stage != stageDialing && c.stage != stageHeld {
		return
	}
	search := &c.setup.search
	if c.backend != nil && c.dialIsPromising(c.backend, search.began, !search.heldSince.IsZero()) {
		return
	}
	c.pair.CancelDial()
	search.tried = nil
	c.connect()
}
