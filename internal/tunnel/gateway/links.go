package gateway

import (
	"context"
	"encoding/hex"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/internal/tunnel/resume"
	"github.com/meshgate/meshgate/proxy"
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
	// tunnel is its newest. Until it has one in this process, loaded describes the last.
	tunnel atomic.Pointer[carrier.Inbound]
	loaded route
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
	t, r, status := l.tunnel.Load(), l.route(), l.Status()
	origin := proxy.Origin{
		ConnInfo: proxy.ConnInfo{Peer: r.Peer, Transport: r.Transport, Site: r.Site, SiteHasNoID: r.NoID},
		Local:    r.Local, Backlog: status.Backlog(),
	}
	origin.Resumes, origin.Waiting = status.Resumes, status.Waiting
	if !status.Moved {
		origin.Failure = status.Failure
		origin.Lost = errors.Is(status.Failure, tunnel.ErrExpired) ||
			errors.Is(status.Failure, errEvicted) || errors.Is(status.Failure, errUnreachable)
	}
	if t != nil {
		outward, inward := t.Loss()
		origin.RTT, origin.Loss = t.RoundTrip(), max(outward, inward)
		origin.CertificateExpires, origin.CongestionControl = t.Chain[0].NotAfter, t.Congestion()
		if silence := t.Silence(); silence > 2*time.Second { // Less is the gap between heartbeats.
			origin.Waiting += silence
		}
	}
	return origin
}

func (l *heldLink) route() route {
	if t := l.tunnel.Load(); t != nil {
		return route{t.Site, t.Kind, t.Remote(), t.Local(), t.HasNoID}
	}
	return l.loaded
}

// Find implements [proxy.TunnelEnd].
func (g *Gateway) Find(key string) proxy.Link {
	if l := g.link(key); l != nil {
		return l
	}
	return nil
}

// serveLink answers the request that begins a stream.
func (g *Gateway) serveLink(site *siteEntry, t *carrier.Inbound, stream *carrier.Stream) {
	limit := resource.AfterFunc(carrier.HandshakeTimeout, func() { stream.Close() })
	defer limit.Stop()
	request, err := resume.ReadRequest(stream)
	if err == nil {
		answer := g.answer(site, t, request, stream)
		if answer == resume.Accepted {
			return
		}
		_, _ = stream.Write([]byte{byte(answer)}) // Without it, the site asks again.
	}
	stream.Close()
}

func (g *Gateway) answer(site *siteEntry, t *carrier.Inbound, request resume.Request, stream *carrier.Stream) resume.Answer {
	g.handOff.RLock()
	defer g.handOff.RUnlock()
	site.opening.Lock()
	defer site.opening.Unlock()
	l := g.link(linkKey(t.Site, request.ID))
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
		if l, err = g.openLink(site, t, request.ID); err != nil {
			g.metrics.refusedStreams.Inc()
			g.refuseLink(t, "tunnelled connection refused", resultOverLimit, err.Error())
			return resume.Full
		}
	case !g.Proxy.Allows(l.key, t.Remote().Addr()):
		g.metrics.resumes.WithLabelValues(resumeDenied).Inc()
		g.refuseLink(t, "link not resumed", resumeDenied, t.Remote().Addr().String()+" is not in the route's allow_from")
		return resume.Denied
	}
	if !l.Accept(request, stream) {
		return resume.Later
	}
	l.tunnel.Store(t)
	if !request.Open {
		g.metrics.resumes.WithLabelValues(resultAccepted).Inc()
		g.Record.Info("link resumed", "resumed",
			slog.String("site", t.Site), slog.String("peer", t.Remote().String()), slog.String("transport", t.Kind))
	}
	return resume.Accepted
}

func (g *Gateway) refuseLink(t *carrier.Inbound, message, reason, detail string) {
	g.Record.Refuse(proxy.ConnInfo{Peer: t.Remote(), Transport: t.Kind, Site: t.Site}, proxy.Reason(reason), detail)
	g.Record.Warn(message, reason, slog.String("peer", t.Remote().String()), slog.String("site", t.Site), slog.String("detail", detail))
}

func (g *Gateway) openLink(site *siteEntry, t *carrier.Inbound, id resume.ID) (*heldLink, error) {
	// The last eighth is kept for the carriers of the links that are open.
	if limit := g.Proxy.MaxSockets(); g.Sockets() >= limit-limit/8 {
		return nil, errNoSockets
	}
	if !g.makeRoom(site) {
		return nil, tunnel.ErrTooManyStreams
	}
	ctx, cancel := resource.WithTimeout(g.ctx, carrier.HandshakeTimeout)
	defer cancel()
	ours, proxys, err := pump.LoopbackPair(ctx)
	if err != nil {
		return nil, err
	}
	l := &heldLink{Link: tunnel.NewLink(id, site.group), key: linkKey(t.Site, id)}
	l.tunnel.Store(t)
	g.addLink(t.Site, l)
	g.run(l, ours)
	g.Proxy.ServeLink(proxys, l)
	return l, nil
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
		g.removeLink(l)
		// The proxy has logged the connection, but cannot see what was still in the link.
		status := l.Status()
		if status.Failure != nil && !status.Moved && status.Delivered > 0 {
			g.metrics.lostLinks.Inc()
			dropped := outcome.Dropped + status.DroppedBefore + uint64(status.Unacked)
			g.Record.Warn("link lost", "link_lost", slog.String("site", l.site.name), slog.String("peer", l.route().Peer.String()),
				slog.Uint64("bytes_dropped", dropped), slog.String("detail", status.Failure.Error()))
		}
	})
}

func (g *Gateway) freeUnreachableLinks() {
	for _, l := range g.allLinks() {
		if l.Origin().Waiting > drainingWait {
			l.Abort(errUnreachable)
		}
	}
}

// Drain waits until every link has delivered what the proxy gave it, or
// until ctx or the drain that began at a time ends.
func (g *Gateway) Drain(ctx context.Context, began time.Time) {
	ctx, cancel := context.WithDeadline(ctx, began.Add(g.rules().Drain))
	defer cancel()
	g.waitWhile(ctx, func(l *heldLink) bool { return l.Status().Unacked > 0 })
}

func (g *Gateway) waitWhile(ctx context.Context, busy func(*heldLink) bool) {
	for slices.ContainsFunc(g.allLinks(), busy) && ctx.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
}

// endLinks reports whether it had to give any up, which their sites have yet to read.
func (g *Gateway) endLinks() (aborted bool) {
	grace, cancel := context.WithTimeout(g.ctx, closeGrace)
	defer cancel()
	g.waitWhile(grace, func(l *heldLink) bool { return !l.Status().Moved })
	g.handOff.Lock()
	defer g.handOff.Unlock()
	for _, l := range g.allLinks() {
		aborted = aborted || !l.Status().Moved
		l.Abort(errStopped)
	}
	return aborted
}
