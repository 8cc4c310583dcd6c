package gateway

import (
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/proxy"
)

// inbound is one site's tunnel, at the gateway.
type inbound struct {
	*carrier.Inbound
	gateway *Gateway
	site    *siteEntry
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
	t, site := &inbound{Inbound: conn, gateway: g, address: conn.Remote()}, carrier.SiteName(conn.Chain[0])
	switch err := g.registry.addTunnel(site, t); {
	case errors.Is(err, net.ErrClosed):
		t.Close(carrier.CodeClosed, "")
		return
	case err != nil:
		g.Refused(t.Kind(), t.address, site, err)
		t.Close(carrier.CodeOverLimit, err.Error())
		return
	}
	defer g.registry.removeTunnel(t)
	g.metrics.handshakes.WithLabelValues(resultAccepted).Inc()
	g.Log.Info("tunnel opened", "site", site, "peer", t.address.String(), "transport", t.Kind())
	started := time.Now()
	t.Run(t.check, t.serveLink)
	g.Log.Info("tunnel closed", "site", site, "peer", t.address.String(), "transport", t.Kind(),
		"duration", time.Since(started).Round(time.Millisecond), "detail", carrier.Describe(t.Err()))
}

// isVacant reports that the tunnel has no links, and so that its site would lose nothing with it.
func (t *inbound) isVacant() bool { return t.Streams() == 0 }

func (t *inbound) isActive() bool {
	return t.Err() == nil && !t.IsRetired() && !t.isVacant() && t.Silence() < silentAfter
}

// check follows the site's path at each ping, and its certificate at each stream too.
func (t *inbound) check(isPing bool) {
	defer t.retireIfUntrusted()
	if !isPing {
		return
	}
	t.FollowPath(t.gateway.Proxy.CongestionAt(t.Local()))
	if now := t.Remote(); now != t.address {
		t.gateway.metrics.addressChanges.Inc()
		t.gateway.Log.Info("tunnel moved", "site", t.site.name, "peer", now.String(), "from", t.address.String())
		t.address = now
	}
}

// retireIfUntrusted keeps a long-lived tunnel from outlasting its certificate or its CA.
func (t *inbound) retireIfUntrusted() {
	t.trustMu.Lock()
	defer t.trustMu.Unlock()
	roots := t.gateway.Credentials().CA.Current()
	if t.IsRetired() || roots == t.roots && time.Now().Before(t.expiry) {
		return
	}
	soonest, err := certs.VerifyChain(t.Chain, roots, x509.ExtKeyUsageClientAuth)
	if err != nil {
		t.gateway.Log.Warn("tunnel takes no new connections: its certificate is no longer trusted",
			"site", t.site.name, "detail", err.Error())
		t.Retire()
		return
	}
	t.roots, t.expiry = roots, soonest.NotAfter
}

func (t *inbound) refuse(message, reason, detail string) {
	t.gateway.Record.Refuse(proxy.ConnInfo{Peer: t.Remote(), Transport: t.Kind(), Site: t.site.name}, proxy.Reason(reason), detail)
	t.gateway.Record.Warn(message, reason,
		slog.String("peer", t.Remote().String()), slog.String("site", t.site.name), slog.String("detail", detail))
}
