package gateway

import (
	"context"
	"encoding/hex"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/internal/tunnel/resume"
	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

const (
	// drainingWait replaces timeouts.resume in a drain, when sites may be sent to
	// another replica. The hop rejects a node while it holds its old socket, and
	// the node redials after 5 s. A site that can still get here needs under 4 s.
	drainingWait = 4500 * time.Millisecond
	// closeGrace is how long a gateway that is closing waits for its links to end by themselves.
	closeGrace = time.Second
)

var (
	errEvicted     = errors.New("it had no carrier, and its site needed the room")
	errUnreachable = errors.New("its site can no longer reach this gateway, which is draining")
	errStopped     = errors.New("the gateway has stopped")
)

// heldLink is a resumable link, at the gateway.
type heldLink struct {
	*tunnel.Link
	key  string
	site *siteEntry

	mu sync.Mutex
	// tunnel is its newest. Until it has one in this process, route describes the last.
	tunnel *inbound
	route  route
}

// route says how a link last came. Its JSON is part of the hand-off format.
type route struct {
	Site      string         `json:"site"`
	Transport string         `json:"transport"`
	Peer      netip.AddrPort `json:"peer"`
	Local     netip.AddrPort `json:"local"`
	NoID      bool           `json:"no_id,omitempty"`
}

// linkKey includes the site, so that no other can resume or end the link.
func linkKey(site string, id resume.ID) string { return hex.EncodeToString(id[:]) + site }

func (l *heldLink) Key() string { return l.key }

func (l *heldLink) Origin() proxy.Origin {
	l.mu.Lock()
	t, r := l.tunnel, l.route
	l.mu.Unlock()
	status := l.Status()
	origin := proxy.Origin{
		ConnInfo: proxy.ConnInfo{Peer: r.Peer, Transport: r.Transport, Site: r.Site, SiteHasNoID: r.NoID, Resumes: status.Resumes},
		Local:    r.Local, Backlog: status.Backlog(),
	}
	if !status.Moved {
		origin.Failure = status.Failure
		origin.Lost = errors.Is(status.Failure, tunnel.ErrExpired) ||
			errors.Is(status.Failure, errEvicted) || errors.Is(status.Failure, errUnreachable)
	}
	if !status.DetachedAt.IsZero() {
		origin.Waiting = time.Since(status.DetachedAt)
	}
	if t != nil {
		outward, inward := t.Loss()
		origin.Peer, origin.RTT, origin.Loss = t.Remote(), t.RoundTrip(), max(outward, inward)
		origin.CertificateExpires, origin.CongestionControl = t.Chain[0].NotAfter, t.Congestion()
		if silence := t.Silence(); silence > 2*time.Second { // Less is the gap between heartbeats.
			origin.Waiting += silence
		}
	}
	return origin
}

func (l *heldLink) setTunnel(t *inbound) {
	ids, _ := tlsutil.NodeIDs(t.Chain[0]) // A malformed ID counts as none.
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tunnel, l.route = t, route{t.site.name, t.Kind(), t.Remote(), t.Local(), len(ids) == 0}
}

// Find implements [proxy.TunnelEnd].
func (g *Gateway) Find(key string) proxy.Link {
	if l := g.registry.link(key); l != nil {
		return l
	}
	return nil
}

// serveLink answers the request that begins a stream.
func (t *inbound) serveLink(stream *carrier.Stream) {
	limit := resource.AfterFunc(carrier.HandshakeTimeout, func() { stream.Close() })
	defer limit.Stop()
	request, err := resume.ReadRequest(stream)
	if err == nil {
		answer := t.answer(request, stream)
		if answer == resume.Accepted {
			return
		}
		_, _ = stream.Write([]byte{byte(answer)}) // Without it, the site asks again.
	}
	stream.Close()
}

func (t *inbound) answer(request resume.Request, stream *carrier.Stream) resume.Answer {
	g := t.gateway
	g.handOff.RLock()
	defer g.handOff.RUnlock()
	t.site.opening.Lock()
	defer t.site.opening.Unlock()
	l := g.registry.link(linkKey(t.site.name, request.ID))
	switch {
	case g.leaving.Load(): // Never Unknown: a successor may have the link.
		return resume.Later
	case l == nil && !request.Open:
		g.metrics.resumes.WithLabelValues(resumeUnknown).Inc()
		return resume.Unknown
	case l == nil && (g.Proxy.Refusing() || g.withdrawnAt.Load() != nil):
		return resume.Draining
	case l == nil:
		var err error
		if l, err = t.openLink(request.ID); err != nil {
			g.metrics.refusedStreams.Inc()
			t.refuse("tunnelled connection refused", resultOverLimit, err.Error())
			return resume.Full
		}
	case !g.Proxy.Allows(l.key, t.Remote().Addr()):
		g.metrics.resumes.WithLabelValues(resumeDenied).Inc()
		t.refuse("link not resumed", resumeDenied, t.Remote().Addr().String()+" is not in the route's allow_from")
		return resume.Denied
	}
	if !l.Accept(request, stream) {
		return resume.Later
	}
	l.setTunnel(t)
	if !request.Open {
		g.metrics.resumes.WithLabelValues(resultAccepted).Inc()
		g.Record.Info("link resumed", "resumed",
			slog.String("site", t.site.name), slog.String("peer", t.Remote().String()), slog.String("transport", t.Kind()))
	}
	return resume.Accepted
}

func (t *inbound) openLink(id resume.ID) (*heldLink, error) {
	g := t.gateway
	// The last eighth is kept for the carriers of the links that are open.
	if limit := int64(g.Proxy.MaxSockets()); g.sockets.Load() >= limit-limit/8 {
		return nil, errNoSockets
	}
	if !g.registry.makeRoom(t.site) {
		return nil, tunnel.ErrTooManyStreams
	}
	ctx, cancel := resource.WithTimeout(g.ctx, carrier.HandshakeTimeout)
	defer cancel()
	ours, proxys, err := pump.LoopbackPair(ctx)
	if err != nil {
		return nil, err
	}
	l := &heldLink{Link: tunnel.NewLink(id, g.linkOptions(t.site)), key: linkKey(t.site.name, id), site: t.site}
	l.setTunnel(t)
	g.registry.addLink(l)
	g.run(l, ours)
	g.Proxy.ServeLink(proxys, l)
	return l, nil
}

func (g *Gateway) linkOptions(site *siteEntry) tunnel.LinkOptions {
	return tunnel.LinkOptions{Quota: site.quota, Wait: func() time.Duration { return g.Timeouts().Resume }, Log: g.Log}
}

// run joins a link to its socket, which is nil if that has been closed, and sees it to its end.
func (g *Gateway) run(l *heldLink, socket *net.TCPConn) {
	var near, far pump.Conn
	if socket != nil {
		near, far = l.Bind(socket, g.engine.Wrap(socket), nil)
		g.sockets.Add(1)
	}
	g.running.Go(func() {
		var outcome pump.Outcome
		if socket != nil {
			outcome = g.engine.Join(g.ctx, near, far, nil, func() {})
			g.sockets.Add(-1)
		}
		l.Close()
		l.Wait()
		g.registry.removeLink(l)
		// The proxy has logged the connection, but cannot see what was still in the link.
		status := l.Status()
		if status.Failure != nil && !status.Moved && status.Delivered > 0 {
			g.metrics.lostLinks.Inc()
			dropped := outcome.Dropped + status.DroppedBefore + uint64(status.Unacked)
			g.Record.Warn("link lost", "link_lost", slog.String("site", l.site.name), slog.String("peer", l.Origin().Peer.String()),
				slog.Uint64("bytes_dropped", dropped), slog.String("detail", status.Failure.Error()))
		}
	})
}

func (g *Gateway) freeUnreachableLinks() {
	for _, l := range g.registry.allLinks() {
		if l.Origin().Waiting > drainingWait {
			l.Abort(errUnreachable)
		}
	}
}

// Drain waits until every link has delivered what the proxy gave it, or
// until ctx or the drain that began at a time ends.
func (g *Gateway) Drain(ctx context.Context, began time.Time) {
	ctx, cancel := context.WithDeadline(ctx, began.Add(g.rules.Load().timeouts.Drain))
	defer cancel()
	g.waitWhile(ctx, func(l *heldLink) bool { return l.Status().Unacked > 0 })
}

func (g *Gateway) waitWhile(ctx context.Context, busy func(*heldLink) bool) {
	for slices.ContainsFunc(g.registry.allLinks(), busy) && ctx.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
}

func (g *Gateway) endLinks() {
	grace, cancel := context.WithTimeout(g.ctx, closeGrace)
	defer cancel()
	g.waitWhile(grace, func(l *heldLink) bool { return !l.Status().Moved })
	g.handOff.Lock()
	defer g.handOff.Unlock()
	for _, l := range g.registry.allLinks() {
		if !l.Status().Moved {
			g.aborted.Store(true)
		}
		l.Abort(errStopped)
	}
}
