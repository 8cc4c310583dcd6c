package site

import (
	"context"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/meshgate/meshgate/internal/activity"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/tunnel/link"
)

// saved is what the site knows of a link. Its JSON is part of the hand-off format.
type saved struct {
	ID        uint64         `json:"id"`
	Peer      netip.AddrPort `json:"peer"`
	Target    string         `json:"target,omitempty"`
	Started   time.Time      `json:"started"`
	Transport string         `json:"transport"`
	Resume    time.Duration  `json:"resume_timeout"`
	// Activity and Updates are for [activity.Resume].
	Activity string `json:"activity"`
	Updates  int32  `json:"updates"`
}

// Save freezes the links for an upgrade or a restart. Connections that cannot resume stay here.
func (s *Site) Save() (data []byte, sockets []syscall.Conn, done func(moved bool), err error) {
	s.handOff.Lock()
	moving := slices.DeleteFunc(s.snapshot(), func(c *connection) bool { return c.link == nil })
	links := make([]*link.Link, len(moving))
	for i, c := range moving {
		links[i] = c.link
	}
	data, sockets, thaw, err := link.Save(links, &s.metrics.bytes, func(i int) saved {
		c := moving[i]
		c.mu.Lock()
		defer c.mu.Unlock()
		return saved{c.id, c.peer, c.target, c.started, *c.transport.Load(), s.uplink.resumeTimeout(), c.meter.Activity(c.moved()), c.meter.Updates()}
	})
	if err != nil {
		s.handOff.Unlock()
		return nil, nil, nil, err
	}
	return data, sockets, func(moved bool) {
		defer s.handOff.Unlock()
		if thaw(moved); moved {
			for _, c := range moving {
				s.unregister(c)
			}
		}
	}, nil
}

// Load rebuilds the links that another process saved. Once committed, they wait for [Site.Serve].
func (s *Site) Load(data []byte, files []*os.File) (done func(committed bool), err error) {
	var totals [2]uint64
	links, err := link.Load(data, files, &totals, func(saved) link.Options { return s.linkOptions() })
	if err != nil {
		return nil, err
	}
	return func(committed bool) {
		if !committed {
			link.Discard(links)
			return
		}
		for from, n := range totals {
			s.metrics.bytes[from].Add(n)
		}
		for _, l := range links {
			s.inherit(l)
		}
	}, nil
}

func (s *Site) inherit(l link.Loaded[saved]) {
	c := &connection{id: l.About.ID, peer: l.About.Peer, target: l.About.Target, started: l.About.Started, link: l.Link}
	c.transport.Store(&l.About.Transport)
	c.replied = l.Status().Delivered > 0
	s.lastID.Store(max(s.lastID.Load(), c.id))
	if l.About.Resume > 0 {
		s.uplink.update(func() { s.uplink.resume = l.About.Resume })
	}
	c.meter = activity.Resume(c.moved(), l.About.Activity, l.About.Updates)
	if l.Socket != nil {
		c.streams[pump.Peer], c.streams[pump.Backend] = l.Bind(l.Socket, s.engine.Wrap(l.Socket), nil)
	}
	l.Start()
	disconnected := s.register(c)
	s.inherited = append(s.inherited, func(ctx context.Context) { s.join(ctx, disconnected, c, nil) })
}
