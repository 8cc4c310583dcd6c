package site

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/activity"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/tunnel/link"
	"github.com/meshgate/meshgate/proxy"
)

// closeGrace is how long a site that is stopping lets its links deliver their last bytes.
const closeGrace = 500 * time.Millisecond

var errStopped = errors.New("the site has stopped")

// connection is a peer that has reached the gateway.
type connection struct {
	id      uint64
	peer    netip.AddrPort
	target  string
	started time.Time
	// link is nil unless the connection can resume.
	link      *link.Link
	transport atomic.Pointer[string]
	tunnel    atomic.Pointer[outbound]
	// bytes is for a connection without a link, which counts its own.
	bytes pump.Tally
	// replied belongs to the reader of the gateway's bytes.
	replied bool
	// disconnect ends the pump.
	disconnect context.CancelFunc
	// streams are what is pumped. They are nil for a link that only delivers its last bytes.
	streams [2]pump.Stream

	mu    sync.Mutex
	meter activity.Meter
}

func (c *connection) counts() (toGateway, toPeer uint64) {
	if c.link == nil {
		return c.bytes[pump.Peer].Load(), c.bytes[pump.Backend].Load()
	}
	status := c.link.Status()
	return status.Written, status.Delivered
}

// carry joins a peer to its way to the gateway, until both have ended.
func (s *Site) carry(ctx context.Context, peer *net.TCPConn, w way, asked request) {
	c := &connection{peer: pump.AddrPort(peer.RemoteAddr()), target: asked.target, started: time.Now(), link: w.link}
	c.transport.Store(new(w.transport()))
	c.tunnel.Store(w.tunnel)
	s.metrics.connections.WithLabelValues(w.transport()).Inc()

	s.handOff.RLock()
	c.id = s.lastID.Add(1)
	var far pump.Stream
	near, early := s.engine.Wrap(peer), asked.early
	if w.link == nil {
		far = s.engine.Wrap(w.conn)
	} else {
		near, far = w.link.Bind(peer, near, early)
		s.metrics.bytes[pump.Peer].Add(uint64(len(early)))
		early = nil
	}
	c.streams = [2]pump.Stream{near, far}
	disconnected := s.register(c)
	s.handOff.RUnlock()
	s.join(ctx, disconnected, c, early)
}

// join pumps a registered connection, and logs its end.
func (s *Site) join(ctx, disconnected context.Context, c *connection, early []byte) {
	defer s.unregister(c)
	defer context.AfterFunc(ctx, c.disconnect)()
	finish := func() {}
	if c.link != nil {
		finish = s.keepLink(ctx, c)
	}
	var outcome pump.Outcome
	if near, far := c.streams[pump.Peer], c.streams[pump.Backend]; near != nil {
		outcome = s.engine.Join(disconnected, near, &metered{far, s, c}, early, &s.metrics.bytes)
	}
	finish()

	attrs := append([]slog.Attr{slog.Uint64("id", c.id)}, peerAttrs(c.peer, c.target)...)
	if c.link != nil {
		status := c.link.Status()
		if status.Moved {
			return
		}
		if attrs = append(attrs, slog.Uint64("resumes", status.Resumes)); status.Failure != nil {
			s.metrics.lostLinks.Inc()
			outcome.Detail = status.Failure
		}
		outcome.Dropped += status.DroppedBefore + uint64(status.Unacked)
	}
	toGateway, toPeer := c.counts()
	attrs = append(attrs, slog.String("transport", *c.transport.Load()),
		slog.Uint64("bytes_to_gateway", toGateway), slog.Uint64("bytes_to_peer", toPeer),
		slog.Duration("duration", time.Since(c.started).Round(time.Millisecond)))
	if outcome.Dropped > 0 {
		attrs = append(attrs, slog.Uint64("bytes_dropped", outcome.Dropped))
	}
	if outcome.Detail != nil {
		attrs = append(attrs, slog.String("detail", outcome.Detail.Error()))
	}
	s.log.LogAttrs(ctx, slog.LevelInfo, "connection closed", attrs...)
}

func (s *Site) linkOptions() link.Options {
	return link.Options{Quota: s.uplink.quota, Wait: s.uplink.resumeTimeout, Log: s.log}
}

// keepLink finds the link its tunnels. Finish closes it, and waits for its end.
func (s *Site) keepLink(ctx context.Context, c *connection) (finish func()) {
	k := &keeper{uplink: s.uplink, link: c.link, tunnel: c.tunnel.Load(), onMove: func(t *outbound) {
		c.tunnel.Store(t)
		c.transport.Store(new(t.Kind()))
		s.metrics.resumes.Inc()
		s.record.Info("link resumed", "resumed", slog.Uint64("id", c.id), slog.String("address", t.address), slog.String("transport", t.Kind()))
	}}
	keeping, cancel := context.WithCancel(context.WithoutCancel(ctx))
	kept := make(chan struct{})
	go func() {
		defer close(kept)
		defer proxy.Contain(s.log, c.link.Abort)
		k.run(keeping)
		c.closeWhenDelivered(keeping)
	}()
	return func() {
		c.link.Close()
		select {
		case <-c.link.Over():
		case <-ctx.Done():
			select {
			case <-c.link.Over():
			case <-time.After(closeGrace):
				c.link.Cut(errStopped)
			}
		}
		cancel()
		<-kept
		c.link.Wait()
	}
}

// closeWhenDelivered follows the end of a link. The pump would learn that the far
// end has closed only by writing to it, so a silent peer would stay half-closed.
func (c *connection) closeWhenDelivered(ctx context.Context) {
	for near := c.streams[pump.Peer]; near != nil; {
		delivered := c.link.Status().Unread == 0 && near.Queues().Unacked == 0
		select {
		case <-time.After(time.Second): // Time for the pump to pass the FIN or the reset on.
		case <-ctx.Done():
			return
		}
		if delivered {
			c.disconnect()
			return
		}
	}
}

// metered is the gateway's side of a connection. It counts the bytes, and looks at the first that come.
type metered struct {
	pump.Stream
	site *Site
	conn *connection
}

func (m *metered) Read(p []byte) (int, error) {
	n, err := m.Stream.Read(p)
	if m.conn.bytes[pump.Backend].Add(uint64(n)); n > 0 && !m.conn.replied {
		m.conn.replied = true
		if detail := explainAlert(p[:n]); detail != "" {
			m.site.report(m.conn.peer, m.conn.target, refusedByGateway, detail)
		}
	}
	return n, err
}

func (m *metered) Write(p []byte) (int, error) {
	n, err := m.Stream.Write(p)
	m.conn.bytes[pump.Peer].Add(uint64(n))
	return n, err
}

// register returns a context that ends when the connection is to be closed.
func (s *Site) register(c *connection) (disconnected context.Context) {
	disconnected, c.disconnect = context.WithCancel(context.Background())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.connections[c.id] = c
	return disconnected
}

func (s *Site) unregister(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.connections, c.id)
}

func (s *Site) snapshot() []*connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.connections), func(a, b *connection) int { return cmp.Compare(a.id, b.id) })
}
