package site

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

const (
	// refusalLinger gives a refused peer time to read why: closing a socket
	// with unread bytes resets it.
	refusalLinger = time.Second
	// closeGrace is how long a link that is told to close may deliver its last bytes.
	closeGrace = 500 * time.Millisecond
)

var errClosed = errors.New("the site has closed it")

// peer is one local connection. It is read, held, and then carried:
//
//	ServeConn --> reach --> open --> carry
type peer struct {
	site   *Site
	conn   *proxy.Conn
	socket pump.Socket
	request

	// These change only while the peer is not among the site's settled ones.
	// stopHolding is set while it is held, and link if it can resume.
	stopHolding context.CancelFunc
	link        *tunnel.Link
	// moved says that it was held, and has gone to another process. The site's mu guards it.
	moved bool

	// tunnel is the link's newest. Until it has one in this process, transport names the last.
	tunnel    atomic.Pointer[outbound]
	transport string
	// congestion is that of a passthrough's socket.
	congestion string
}

// ServeConn implements [proxy.Handler].
func (s *Site) ServeConn(ctx context.Context, conn *proxy.Conn) error {
	socket, opening := conn.Socket()
	p, unread := &peer{site: s, conn: conn, socket: socket}, bytes.NewBuffer(opening)
	_ = socket.SetDeadline(time.Now().Add(requestTimeout)) // On a closed socket, the read fails too.
	asked, err := readRequest(io.MultiReader(unread, socket))
	if err != nil {
		return p.refuseRequest(err)
	}
	p.request = request{asked.target, append(asked.early, unread.Bytes()...)}
	return p.reach(ctx)
}

// reach holds the peer until it has a way to the gateway, and then sees it to its end.
func (p *peer) reach(ctx context.Context) error {
	holding, stop := context.WithCancel(ctx)
	defer stop()
	p.stopHolding = stop
	release := p.conn.Hold(p.target)
	p.site.settle(p)
	w, err := p.site.reachGateway(holding)
	p.site.unsettle(p)
	release()
	p.stopHolding = nil

	switch {
	case p.moved || ctx.Err() != nil:
		if err == nil {
			w.close()
		}
		return nil
	case err != nil:
		return p.refuseUnreachable(err)
	case p.target != "":
		if p.early, err = establish(p.socket, p.early); err != nil {
			w.close()
			return p.refuseRequest(err)
		}
	}
	_ = p.socket.SetDeadline(time.Time{})
	near, far := p.open(w)
	p.site.metrics.connections.WithLabelValues(p.transport).Inc()
	return p.carry(ctx, near, far)
}

// open returns the two connections that are to be pumped.
func (p *peer) open(w way) (near, far pump.Conn) {
	if w.link == nil {
		p.transport, p.congestion = transportTCP, pump.SampleOf(w.conn).Congestion
		p.conn.Open(p, 0)
		return p.conn, p.site.server.Wrap(w.conn)
	}
	p.link, p.transport = w.link, w.tunnel.Kind
	p.tunnel.Store(w.tunnel)
	// The link takes the early bytes now, so that an upgrade finds them there.
	near, far = w.link.Bind(p.socket, p.conn, p.early)
	p.conn.Open(p, len(p.early))
	p.early = nil
	return near, far
}

// carry pumps until both sides have ended. Both are nil for a link that
// only has its last bytes to deliver.
func (p *peer) carry(ctx context.Context, near, far pump.Conn) (why error) {
	p.site.settle(p)
	// This waits out a hand-off, so the server never closes a socket that is moving.
	defer p.site.unsettle(p)
	pumping, stopPumping := context.WithCancelCause(ctx)
	var keeping sync.WaitGroup
	defer keeping.Wait()
	defer stopPumping(nil)
	if p.link != nil {
		keeping.Go(func() { p.keepLink(pumping, near, stopPumping) })
		defer func() { why = p.endLink(ctx, why) }()
	}
	if near == nil {
		return nil
	}
	reply := &firstReply{Conn: far, seen: p.conn.Info().BytesToPeer > 0}
	why = p.conn.Join(pumping, near, reply, p.early)
	if detail := reply.refusal.Load(); detail != nil {
		return &proxy.CloseError{Reason: proxy.ReasonGatewayRefused, Detail: *detail}
	}
	return why
}

// keepLink finds the link its tunnels. Once it is over, the pump would learn that the far end
// has closed only by writing to it, so it is stopped as soon as the peer has all of the bytes.
func (p *peer) keepLink(pumping context.Context, near pump.Conn, stopPumping context.CancelCauseFunc) {
	defer proxy.Contain(p.site.log, p.link.Abort)
	(&keeper{uplink: p.site.uplink, peer: p}).run()
	for delivered := near == nil; !delivered && pumping.Err() == nil; {
		delivered = p.link.Status().Unread == 0 && near.Queues().Unacked == 0
		resource.Sleep(pumping, time.Second) // Time for the pump to pass the FIN or the reset on.
	}
	stopPumping(&proxy.CloseError{Reason: proxy.ReasonBackendClosed})
}

// endLink closes the link, waits for its end, and corrects the pump's reason if the link was given up.
func (p *peer) endLink(ctx context.Context, why error) error {
	p.link.Close()
	stopCutting := context.AfterFunc(ctx, func() { p.link.CutAfter(closeGrace, errClosed) })
	defer stopCutting()
	p.link.Wait()

	status := p.link.Status()
	if status.Moved {
		return nil
	}
	p.conn.CountDropped(int(status.DroppedBefore) + status.Unacked)
	if status.Failure == nil {
		return why
	}
	p.site.metrics.lostLinks.Inc()
	if ctx.Err() != nil {
		return why
	}
	return &proxy.CloseError{Reason: proxy.ReasonBackendReset, Detail: status.Failure.Error(), Err: proxy.ErrWayLost}
}

// firstReply is the gateway's side of a connection. It looks at the first bytes that come.
type firstReply struct {
	pump.Conn
	seen bool
	// refusal is set if they were one of the gateway's alerts.
	refusal atomic.Pointer[string]
}

func (r *firstReply) Read(p []byte) (int, error) {
	n, err := r.Conn.Read(p)
	if n == 0 || r.seen {
		return n, err
	}
	r.seen = true
	for alert, meaning := range gatewayAlerts {
		if bytes.Equal(p[:n], alert.Record()) {
			r.refusal.Store(&meaning)
		}
	}
	return n, err
}

var gatewayAlerts = map[tlsutil.Alert]string{
	tlsutil.AlertUnrecognizedName: "the gateway has no route for the name in the TLS hello; " +
		"if this is a job's own traffic, it has inherited HTTPS_PROXY",
	tlsutil.AlertAccessDenied:  "the route does not allow this site's address",
	tlsutil.AlertInternalError: "the gateway has no backend up, or is over a limit",
}

func (p *peer) refuseRequest(err error) error {
	bad, isBad := errors.AsType[*requestError](err)
	switch {
	case isBad:
		sendLastWords(p.socket, httpRefusal(bad.status, bad.text))
		return &proxy.CloseError{Reason: proxy.ReasonBadRequest, Detail: bad.text}
	case errors.Is(err, os.ErrDeadlineExceeded):
		detail := "neither TLS nor a whole CONNECT arrived in " + requestTimeout.String()
		return &proxy.CloseError{Reason: proxy.ReasonBadRequest, Detail: detail}
	default:
		return nil // It has left, or the server has closed it and knows why.
	}
}

func (p *peer) refuseUnreachable(err error) error {
	why, status := &proxy.CloseError{Reason: proxy.ReasonNoGateway, Detail: carrier.Describe(err)}, http.StatusBadGateway
	switch {
	case carrier.IsCertificateError(err):
		why.Reason = proxy.ReasonBadCertificate
	case errors.Is(err, tunnel.ErrTooManyStreams):
		why.Reason, status = proxy.ReasonOverLimit, http.StatusServiceUnavailable
	}
	if p.target == "" {
		sendLastWords(p.socket, tlsutil.AlertInternalError.Record())
	} else {
		sendLastWords(p.socket, httpRefusal(status, fmt.Sprintf("cannot reach the gateway: %q", why.Detail)))
	}
	return why
}

func sendLastWords(socket pump.Conn, words []byte) {
	_ = socket.SetDeadline(time.Now().Add(refusalLinger))
	if _, err := socket.Write(words); err == nil && socket.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, socket) // Until the peer closes, or the deadline.
	}
}
