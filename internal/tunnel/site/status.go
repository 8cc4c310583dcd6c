package site

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/meshgate/meshgate/internal/activity"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/proxy"
)

// onlyRoute is how status shows a site: as one route for every name, whose backends are the gateways.
const onlyRoute = "*"

func (c *connection) moved() activity.Bytes {
	up, down := c.counts()
	return activity.Bytes{Up: up, Down: down}
}

// sample feeds each connection's meter, until ctx ends.
func (s *Site) sample(ctx context.Context) {
	ticker := time.NewTicker(activity.Interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		for _, c := range s.snapshot() {
			c.sample()
		}
	}
}

func (c *connection) sample() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.meter.Sample(c.moved()); !c.meter.WantsQueue() {
		return
	}
	queued := 0
	for _, stream := range c.streams {
		if stream != nil {
			queued += stream.Queues().Unacked
		}
	}
	if c.link != nil {
		queued += c.link.Status().Backlog()
	}
	c.meter.Queued(c.moved(), queued)
}

func (s *Site) describe(c *connection) proxy.ConnInfo {
	moved := c.moved()
	info := proxy.ConnInfo{
		ID: c.id, Peer: c.peer, SNI: c.target, Route: onlyRoute, Transport: *c.transport.Load(), State: "open", Started: c.started,
		BytesToBackend: moved.Up, BytesToPeer: moved.Down, Movable: c.link != nil, Resumable: c.link != nil,
	}
	t := c.tunnel.Load()
	if t != nil {
		info.Backend = t.address
	}
	if info.Transport != transportTCP {
		info.Site = carrier.SiteName(s.uplink.options.Credentials.Pair.Current().Leaf)
	}
	if c.link != nil {
		status := c.link.Status()
		if info.Resumes = status.Resumes; !status.DetachedAt.IsZero() {
			info.Waiting = time.Since(status.DetachedAt)
		} else if t != nil && t.Suspect() {
			info.Waiting = t.Silence()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	moved = c.moved()
	rates := c.meter.Rates()
	info.Activity, info.RateToBackend, info.RateToPeer = c.meter.Activity(moved), rates.Up, rates.Down
	info.PeerSilence, info.BackendSilence = c.meter.Silence(moved)
	return info
}

// Connections returns the peers that have reached the gateway, sorted by ID.
func (s *Site) Connections() (infos []proxy.ConnInfo) {
	for _, c := range s.snapshot() {
		infos = append(infos, s.describe(c))
	}
	return infos
}

// WouldCutTransfer reports that a connection which cannot move to another process is transferring.
func (s *Site) WouldCutTransfer() bool {
	return slices.ContainsFunc(s.Connections(), func(c proxy.ConnInfo) bool { return !c.Movable && c.Activity == activity.Transfer })
}

// Disconnect starts closing a connection, and reports whether there is one with that ID.
func (s *Site) Disconnect(id uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.connections[id]
	if c != nil {
		c.disconnect()
	}
	return c != nil
}

// Stats describes the site in the terms of a gateway's status.
func (s *Site) Stats() proxy.Stats {
	active := len(s.snapshot())
	stats := proxy.Stats{Admitted: active, MaxConnections: maxPeers, Unrouted: map[proxy.Reason]uint64{}}
	stats.BufferMemory, stats.MaxBufferMemory = s.memory.Usage()
	stats.Routes = []proxy.RouteStats{{
		Host: onlyRoute, Source: "connect", Active: active, Held: int(s.held.Load()), Backends: s.uplink.describeGateways(),
		BytesToBackend: s.metrics.bytes[pump.Peer].Load(), BytesToPeer: s.metrics.bytes[pump.Backend].Load(),
	}}
	stats.Refusals = s.record.Refusals()
	return stats
}

// describeGateways counts a gateway as up until every carrier has failed to reach it.
func (u *uplink) describeGateways() (gateways []proxy.BackendStats) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for i, g := range u.network.gateways {
		stats := proxy.BackendStats{Address: g.String()}
		var reasons []string
		for _, kind := range u.kinds {
			if f, failed := u.failures[attemptKey{kind, i}]; failed {
				reasons = append(reasons, strings.ToUpper(kind)+": "+carrier.Describe(f.err))
			}
		}
		stats.Up = len(reasons) < max(len(u.kinds), 1)
		for _, t := range u.tunnels {
			if u.network.gatewayOf(t.turn) == i {
				stats.Active, stats.Up = stats.Active+t.Streams(), stats.Up || t.Usable()
				if heard := time.Now().Add(-t.Silence()); heard.After(stats.LastAnswered) {
					stats.LastAnswered = heard
				}
			}
		}
		if !stats.Up {
			stats.LastError = strings.Join(reasons, "; ")
		}
		gateways = append(gateways, stats)
	}
	return gateways
}
