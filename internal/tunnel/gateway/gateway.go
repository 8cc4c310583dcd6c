// Package gateway is the end of the tunnel that sites dial.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/proxy"
)

const watchInterval = 250 * time.Millisecond

// Options is what a gateway uses for as long as it lives.
type Options struct {
	Store  *certs.Store
	Proxy  proxy.Tunnels
	Record *proxy.Record
	Memory *resource.Budget
	Log    *slog.Logger
}

// Gateway is the end of the tunnel that sites dial.
type Gateway struct {
	Options
	metrics  *gatewayMetrics
	rules    atomic.Pointer[rules]
	server   *carrier.Server
	engine   *pump.Portable
	registry registry
	// sockets counts the TLS carriers and this side's ends of links.
	sockets atomic.Int64

	// ctx ends when the gateway closes, and running is what must end with it.
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// handOff is held to read while a link is opened or resumed, and to write while the links are frozen.
	handOff sync.RWMutex
	// leaving says that the links have moved, or are being closed.
	leaving atomic.Bool
	// aborted says that closing has given links up, which their sites have yet to read.
	aborted atomic.Bool

	// withdrawnAt is nil unless the gateway is left to its last links. Drained then gets a signal while [Gateway.IsDrained].
	withdrawnAt atomic.Pointer[time.Time]
	Drained     chan struct{}

	// mu guards the listener.
	mu       sync.Mutex
	listener *carrier.Listener
	watching sync.Once
}

// rules is what a reload can change.
type rules struct {
	credentials certs.Credentials
	timeouts    proxy.Timeouts
	resume      time.Duration
}

// New returns a gateway that needs [Gateway.Prepare] before anything else. It does no I/O.
func New(options Options) *Gateway {
	g := &Gateway{Options: options, engine: pump.NewPortable(options.Memory), Drained: make(chan struct{}, 1)}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.registry = registry{memory: options.Memory, open: g.ctx, sites: map[string]*siteEntry{}, links: map[string]*heldLink{}}
	g.metrics, g.server = newGatewayMetrics(&g.registry), &carrier.Server{Acceptor: g, Log: g.Log}
	return g
}

// Prepare loads the certificates of a new configuration; commit puts it to use.
// A tunnel whose certificate is no longer trusted keeps the connections it has,
// and gets no new ones.
func (g *Gateway) Prepare(settings *config.Settings) (commit func(), err error) {
	loaded, err := g.Store.Credentials(settings.Tunnel.Cert, settings.Tunnel.Key, settings.Tunnel.ClientCA)
	if err != nil {
		return nil, fmt.Errorf("tunnel: %w", err)
	}
	return func() {
		timeouts := settings.Proxy.Timeouts
		g.rules.Store(&rules{loaded, timeouts, settings.Resume})
		g.withdrawnAt.Store(nil)
		// The proxy's own timeouts come first. These only end a link whose peer ignores that.
		g.engine.SetTimeouts(pump.Timeouts{Idle: 2 * timeouts.Idle, HalfClose: 2 * timeouts.HalfClose, Unresponsive: timeouts.Unresponsive})
	}, nil
}

// Withdraw turns new links away, until the next commit. Those that are open can still resume.
func (g *Gateway) Withdraw() { g.withdrawnAt.CompareAndSwap(nil, new(time.Now())) }

// IsDrained reports that the gateway has been withdrawn, and that its links have ended or had all their time.
func (g *Gateway) IsDrained() bool {
	since, drains := g.withdrawnAt.Load(), g.rules.Load().timeouts
	return since != nil && (len(g.registry.allLinks()) == 0 || time.Since(*since) > drains.Drain+drains.TransferDrain+drainingWait)
}

// Collector returns the gateway's tunnel metrics.
func (g *Gateway) Collector() prometheus.Collector { return g.metrics }

// Listen serves QUIC on conn, which the gateway owns even if Listen fails. Any
// earlier socket is closed, and the links that it carried wait to be resumed.
func (g *Gateway) Listen(conn *net.UDPConn) (err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.watching.Do(func() { g.running.Go(g.watch) })
	_ = g.closeSocket() // The sites that were not told find out by themselves.
	if g.listener, err = g.server.Listen(conn); err != nil {
		return errors.Join(err, conn.Close())
	}
	return nil
}

// ServeCarrier implements [proxy.TunnelEnd].
func (g *Gateway) ServeCarrier(socket net.Conn, opening []byte, peer netip.AddrPort) {
	serve := func() {
		defer g.sockets.Add(-1)
		g.server.ServeTLS(g.ctx, g.engine.Wrap(socket), opening, peer)
	}
	if g.sockets.Add(1) > int64(g.Proxy.MaxSockets()) {
		g.Refused(carrier.TLS, peer, "", errNoSockets)
	} else if g.registry.whileOpen(func() { g.running.Go(serve) }) {
		return
	}
	g.sockets.Add(-1)
	socket.Close()
}

// Sockets implements [proxy.TunnelEnd].
func (g *Gateway) Sockets() int { return int(g.sockets.Load()) }

// watch acts on what no event reports.
func (g *Gateway) watch() {
	resource.EveryByTicker(g.ctx, watchInterval, func(time.Time) {
		for _, t := range g.registry.tunnels() {
			t.Watch(watchInterval, g.Timeouts().Unresponsive)
		}
		if g.Proxy.Refusing() {
			g.freeUnreachableLinks()
		}
		if g.IsDrained() {
			resource.Signal(g.Drained)
		}
	})
}

// closeSocket needs mu.
func (g *Gateway) closeSocket() (err error) {
	if g.listener != nil {
		err = g.listener.Close(func() { g.shutdownTunnels(carrier.QUIC) })
	}
	g.listener = nil
	return err
}

// Close ends every link and tunnel, tells their sites, and closes the socket.
func (g *Gateway) Close() error {
	if g.ctx.Err() != nil {
		return nil
	}
	g.leaving.Store(true)
	g.endLinks()
	g.cancel()
	var closing sync.WaitGroup
	closing.Go(func() { g.shutdownTunnels(carrier.TLS) })
	g.mu.Lock()
	err := g.closeSocket()
	g.mu.Unlock()
	closing.Wait()
	g.running.Wait()
	g.engine.Close()
	return err
}

func (g *Gateway) shutdownTunnels(kind carrier.Kind) {
	var closing sync.WaitGroup
	for _, t := range g.registry.tunnels() {
		switch {
		case t.Kind() != kind:
		case !g.leaving.Load(), t.isVacant() && !g.aborted.Load(): // Its links lose nothing by that.
			closing.Go(func() { t.Close(carrier.CodeClosed, "") })
		default:
			closing.Go(t.Shutdown)
		}
	}
	closing.Wait()
}

// Credentials implements [carrier.Acceptor].
func (g *Gateway) Credentials() certs.Credentials { return g.rules.Load().credentials }

// Timeouts implements [carrier.Acceptor].
func (g *Gateway) Timeouts() carrier.Timeouts {
	now := g.rules.Load()
	return carrier.Timeouts{Unresponsive: now.timeouts.Unresponsive, Resume: now.resume}
}

// Retried implements [carrier.Acceptor].
func (g *Gateway) Retried() { g.metrics.retries.Inc() }

// Refused implements [carrier.Acceptor].
func (g *Gateway) Refused(kind carrier.Kind, peer netip.AddrPort, site string, cause error) {
	result, detail := resultFailed, carrier.Describe(cause)
	if carrier.IsCertificateError(cause) {
		result = resultBadCertificate
	}
	for _, limit := range []error{resource.ErrFull, resource.ErrEvicted, errTooManyTunnels, errGatewayFull, errNoSockets} {
		if errors.Is(cause, limit) {
			result = resultOverLimit
		}
	}
	g.metrics.handshakes.WithLabelValues(result).Inc()
	if result != resultFailed { // Scanners fail too, and so do a site's surplus dials.
		refused := proxy.ConnInfo{Peer: peer, Transport: kind, Site: site}
		if result == resultBadCertificate {
			if leaf := certs.Outdated(cause, g.Credentials().CA.Current()); leaf != nil {
				refused.CertificateExpires = leaf.NotAfter
			}
		}
		g.Record.Refuse(refused, proxy.Reason(result), "tunnel refused: "+detail)
	}
	g.Record.Warn("tunnel refused", result,
		slog.String("peer", peer.String()), slog.String("transport", kind), slog.String("site", site), slog.String("detail", detail))
}
