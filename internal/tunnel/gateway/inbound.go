package gateway

import (
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/record"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

// inbound is one site's tunnel, at the gateway.
type inbound struct {
	*carrier.Inbound
	gateway *Gateway
	site    string
	started time.Time
	// heard is the time from started to the newest heartbeat.
	heard atomic.Int64
	// address belongs to the goroutine that reads the control stream.
	address netip.AddrPort

	trustMu sync.Mutex
	// The chain has been verified against roots, and holds until expiry.
	roots  *x509.CertPool
	expiry time.Time
}

// Serve implements [carrier.Acceptor]. It applies the limits, and runs a tunnel
// from the end of its handshake to its close.
func (g *Gateway) Serve(conn *carrier.Inbound) {
	t := &inbound{Inbound: conn, gateway: g, site: carrier.SiteName(conn.Chain[0]), started: time.Now(), address: conn.Remote()}
	quota, stale, err := g.registry.add(t)
	switch {
	case errors.Is(err, net.ErrClosed):
		t.Close(carrier.CodeClosed, "")
		return
	case err != nil:
		g.Refused(t.address, t.site, err)
		t.Close(carrier.CodeOverLimit, err.Error())
		return
	case stale != nil:
		stale.Close(carrier.CodeOverLimit, "replaced by a newer tunnel of the same site")
	}
	g.metrics.handshakes.WithLabelValues(resultAccepted).Inc()
	g.log.Info("tunnel opened", "site", t.site, "peer", t.address.String())
	t.Run(quota, t.check, t.onStream)
	g.registry.remove(t)
	g.log.Info("tunnel closed", "site", t.site, "peer", t.address.String(),
		"duration", time.Since(t.started).Round(time.Millisecond), "detail", carrier.Describe(t.Err()))
}

func (t *inbound) isStale() bool {
	return time.Since(t.started)-time.Duration(t.heard.Load()) > staleAfter
}

// check runs before each stream and each heartbeat. A site pings before it
// opens a stream, so it hears in time that its tunnel has been retired.
func (t *inbound) check(isPing bool) {
	defer t.retireIfUntrusted()
	if !isPing {
		return
	}
	t.heard.Store(int64(time.Since(t.started)))
	if now := t.Remote(); now != t.address {
		t.gateway.metrics.addressChanges.Inc()
		t.gateway.log.Info("tunnel moved", "site", t.site, "peer", now.String(), "from", t.address.String())
		t.address = now
	}
}

// retireIfUntrusted keeps a long-lived tunnel from outlasting its certificate or its CA.
func (t *inbound) retireIfUntrusted() {
	t.trustMu.Lock()
	defer t.trustMu.Unlock()
	roots := t.gateway.credentials.Load().CA.Current()
	if t.IsRetired() || roots == t.roots && time.Now().Before(t.expiry) {
		return
	}
	path, err := carrier.VerifyChain(t.Chain, roots, x509.ExtKeyUsageClientAuth)
	if err != nil {
		t.gateway.log.Warn("tunnel takes no new connections: its certificate is no longer trusted", "site", t.site, "detail", err.Error())
		t.Retire()
		return
	}
	t.roots, t.expiry = roots, path[0].NotAfter
	for _, issuer := range path[1:] {
		if issuer.NotAfter.Before(t.expiry) {
			t.expiry = issuer.NotAfter
		}
	}
}

func (t *inbound) onStream(s *carrier.Stream, refusal error) {
	if refusal == nil {
		t.gateway.sink.ServeConn(s, carrier.QUIC, t.site)
	} else if errors.Is(refusal, carrier.ErrTooManyStreams) {
		t.gateway.metrics.refusedStreams.Inc()
		t.gateway.record.Refuse(record.Conn{Peer: t.Remote(), Transport: carrier.QUIC, Site: t.site}, resultOverLimit, refusal.Error())
		t.gateway.record.Warn("tunnelled connection refused", resultOverLimit,
			slog.String("peer", t.Remote().String()), slog.String("site", t.site), slog.String("detail", refusal.Error()))
	}
}
