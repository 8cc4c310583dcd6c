package tunnel

import (
	"context"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/meshgate/meshgate/proxy"
)

// inbound is one site's tunnel, at the gateway.
type inbound struct {
	*link
	gateway *Gateway
	site    string
	started time.Time
	// heard is the time from started to the newest heartbeat.
	heard atomic.Int64
	// address belongs to the goroutine that reads the control stream.
	address netip.AddrPort

	trustMu sync.Mutex
	chain   []*x509.Certificate
	// The chain has been verified against roots, and holds until expiry.
	roots  *x509.CertPool
	expiry time.Time
}

// serve runs a tunnel from the end of its handshake to its close.
func (g *Gateway) serve(ctx context.Context, conn *quic.Conn) {
	t := g.admit(ctx, conn)
	if t == nil {
		return
	}
	g.metrics.handshakes.WithLabelValues(resultAccepted).Inc()
	g.log.Info("tunnel opened", "site", t.site, "peer", t.address.String())

	var accepting sync.WaitGroup
	accepting.Go(t.acceptStreams)
	cause := t.run(t.onBeat)
	accepting.Wait()
	g.roster.leave(t)
	g.log.Info("tunnel closed", "site", t.site, "peer", t.address.String(),
		"duration", time.Since(t.started).Round(time.Millisecond), "detail", describe(cause))
}

// admit waits for the control stream and applies the limits. It returns nil
// for a connection that it has closed.
func (g *Gateway) admit(ctx context.Context, conn *quic.Conn) *inbound {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	control, err := conn.AcceptStream(ctx)
	if err != nil {
		_ = conn.CloseWithError(codeProtocolError, "no control stream was opened")
		return nil
	}
	pending, _ := conn.Context().Value(handshakeKey{}).(handshake)
	if !pending.unwatch() {
		return nil
	}
	pending.leave()

	chain := conn.ConnectionState().TLS.PeerCertificates
	t := &inbound{gateway: g, site: siteName(chain[0]), started: time.Now(), address: addrPort(conn.RemoteAddr()), chain: chain}
	stale, err := g.roster.join(t, conn, control)
	switch {
	case errors.Is(err, net.ErrClosed):
		_ = conn.CloseWithError(codeClosed, "")
		return nil
	case err != nil:
		g.refuse(resultOverLimit, conn.RemoteAddr(), t.site, err)
		_ = conn.CloseWithError(codeOverLimit, err.Error())
		return nil
	case stale != nil:
		_ = stale.conn.CloseWithError(codeOverLimit, "replaced by a newer tunnel of the same site")
	}
	return t
}

func (t *inbound) isStale() bool {
	return time.Since(t.started)-time.Duration(t.heard.Load()) > staleAfter
}

func (t *inbound) onBeat(m message) {
	t.heard.Store(int64(time.Since(t.started)))
	if now := addrPort(t.conn.RemoteAddr()); now != t.address {
		t.gateway.metrics.addressChanges.Inc()
		t.gateway.log.Info("tunnel moved", "site", t.site, "peer", now.String(), "from", t.address.String())
		t.address = now
	}
	// A site pings before it opens a stream, so it hears of this in time.
	t.retireIfUntrusted()
	t.send(message{kind: kindPong, value: m.value})
}

// retireIfUntrusted keeps a long-lived tunnel from outlasting its certificate or its CA.
func (t *inbound) retireIfUntrusted() {
	t.trustMu.Lock()
	defer t.trustMu.Unlock()
	roots := t.gateway.credentials.Load().ca.Current()
	if t.isRetired() || roots == t.roots && time.Now().Before(t.expiry) {
		return
	}
	path, err := verifyChain(t.chain, roots, x509.ExtKeyUsageClientAuth)
	if err != nil {
		t.gateway.log.Warn("tunnel takes no new connections: its certificate is no longer trusted", "site", t.site, "detail", err.Error())
		t.retire()
		return
	}
	t.roots, t.expiry = roots, path[0].NotAfter
	for _, issuer := range path[1:] {
		if issuer.NotAfter.Before(t.expiry) {
			t.expiry = issuer.NotAfter
		}
	}
}

func (t *inbound) acceptStreams() {
	for {
		raw, err := t.conn.AcceptStream(context.Background())
		if err != nil {
			return
		}
		t.retireIfUntrusted()
		s, err := t.adopt(raw)
		if err != nil {
			t.refuseStream(raw, err)
			continue
		}
		t.gateway.sink.ServeConn(s, transportQUIC, t.site)
	}
}

func (t *inbound) refuseStream(raw *quic.Stream, cause error) {
	_ = raw.TryWriteAll(alertRecord(alertInternalError)) // Without it, the peer still sees the close.
	_ = raw.Close()
	raw.CancelRead(streamClosed)
	if errors.Is(cause, errTooManyStreams) {
		t.gateway.metrics.refusedStreams.Inc()
		t.gateway.refused.add(proxy.ReasonOverLimit, t.conn.RemoteAddr(), t.site, cause.Error())
		t.gateway.refusals.warn("tunnelled connection refused", resultOverLimit,
			slog.String("peer", addrPort(t.conn.RemoteAddr()).String()), slog.String("site", t.site), slog.String("detail", cause.Error()))
	}
}
