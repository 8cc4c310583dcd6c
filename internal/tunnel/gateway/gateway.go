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
	metrics *gatewayMetrics
	server  *carrier.Server
	engine  *pump.Portable
	// listener belongs to the goroutine that calls Listen and Close.
	listener *carrier.Listener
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

	// withdrawnAt is nil unless the gateway is left to its last links. Drained then gets a signal while [Gateway.IsDrained].
	withdrawnAt atomic.Pointer[time.Time]
	Drained     chan struct{}

	// mu guards the tunnels and links, which registry.go keeps by the name of their site.
	mu          sync.Mutex
	sites       map[string]*siteEntry
	links       map[string]*heldLink
	tunnelCount int
}

// New returns a gateway that needs [Gateway.Prepare] before anything else. It does no I/O.
func New(options Options) *Gateway {
	g := &Gateway{
		Options: options, engine: pump.NewPortable(options.Memory), Drained: make(chan struct{}, 1),
		sites: map[string]*siteEntry{}, links: map[string]*heldLink{},
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.metrics = newGatewayMetrics(g)
	g.server = &carrier.Server{Serve: g.serve, Refused: g.refused, Retried: g.metrics.retries.Inc, Moved: g.metrics.moves.Inc, Log: g.Log}
	return g
}

func (g *Gateway) rules() *carrier.Rules { return g.server.Rules.Load() }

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
		previous := g.server.Rules.Swap(&carrier.Rules{Credentials: loaded, Timeouts: timeouts, Resume: settings.Resume})
		if previous == nil {
			g.running.Go(func() { resource.EveryByTicker(g.ctx, watchInterval, g.watch) })
		}
		g.withdrawnAt.Store(nil)
		// The proxy's own timeouts come first. These only end a link whose peer ignores that.
		g.engine.SetTimeouts(pump.Timeouts{Idle: 2 * timeouts.Idle, HalfClose: 2 * timeouts.HalfClose, Unresponsive: timeouts.Unresponsive})
	}, nil
}

// Withdraw turns new links away, until the next commit. Those that are open can still resume.
func (g *Gateway) Withdraw() { g.withdrawnAt.CompareAndSwap(nil, new(time.Now())) }

// IsDrained reports that the gateway has been withdrawn, and that its links have ended or had all their time.
func (g *Gateway) IsDrained() bool {
	since, drains := g.withdrawnAt.Load(), g.rules()
	return since != nil && (len(g.allLinks()) == 0 || time.Since(*since) > drains.Drain+drains.TransferDrain+drainingWait)
}

// Collector returns the gateway's tunnel metrics.
func (g *Gateway) Collector() prometheus.Collector { return g.metrics }

// Listen serves QUIC on conn, which the gateway owns even if Listen fails. Any
// earlier socket is closed, and the links that it carried wait to be resumed.
func (g *Gateway) Listen(conn *net.UDPConn) (err error) {
	_ = g.closeSocket(func(t *carrier.Inbound) { t.Close(carrier.CodeClosed, "") }) // The sites that were not told find out by themselves.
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
		g.refused(carrier.TLS, peer, "", errNoSockets)
	} else if g.start(serve) {
		return
	}
	g.sockets.Add(-1)
	socket.Close()
}

// start runs a task unless the gateway has closed. Close takes mu too, before it waits for them all.
func (g *Gateway) start(task func()) (started bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.running.Go(task)
	return true
}

// serve applies the limits, and runs a tunnel from the end of its handshake to its close.
func (g *Gateway) serve(t *carrier.Inbound) {
	switch site, err := g.addTunnel(t); {
	case errors.Is(err, net.ErrClosed):
		t.Close(carrier.CodeClosed, "")
	case err != nil:
		g.refused(t.Kind, t.Remote(), t.Site, err)
		t.Close(carrier.CodeOverLimit, err.Error())
	default:
		defer g.removeTunnel(site, t)
		g.metrics.handshakes.WithLabelValues(resultAccepted).Inc()
		t.Run(g.Proxy.CongestionAt, func(stream *carrier.Stream) { g.serveLink(site, t, stream) })
	}
}

// Sockets implements [proxy.TunnelEnd].
func (g *Gateway) Sockets() int { return int(g.sockets.Load()) }

// watch acts on what no event reports.
func (g *Gateway) watch(time.Time) {
	for _, t := range g.tunnels() {
		t.Watch(watchInterval, g.rules().Unresponsive)
	}
	if g.Proxy.Refusing() {
		g.freeUnreachableLinks()
	}
	if g.IsDrained() {
		resource.Signal(g.Drained)
	}
}

// closeSocket ends the QUIC tunnels, and then closes their socket.
func (g *Gateway) closeSocket(end func(*carrier.Inbound)) error {
	if g.listener == nil {
		return nil
	}
	return g.listener.Close(func() { g.endTunnels(carrier.QUIC, end) })
}

func (g *Gateway) endTunnels(kind carrier.Kind, end func(*carrier.Inbound)) {
	var ending sync.WaitGroup
	for _, t := range g.tunnels() {
		if t.Kind == kind {
			ending.Go(func() { end(t) })
		}
	}
	ending.Wait()
}

// Close ends every link and tunnel, tells their sites, and closes the socket.
func (g *Gateway) Close() error {
	if g.ctx.Err() != nil {
		return nil
	}
	g.leaving.Store(true)
	aborted := g.endLinks()
	g.cancel()
	end := func(t *carrier.Inbound) {
		if aborted || t.Streams() > 0 { // Its site has more to read.
			t.Shutdown()
		}
		t.Close(carrier.CodeClosed, "")
	}
	var closing sync.WaitGroup
	closing.Go(func() { g.endTunnels(carrier.TLS, end) })
	err := g.closeSocket(end)
	closing.Wait()
	g.running.Wait()
	g.engine.Close()
	return err
}

// refused counts and logs a handshake that failed.
func (g *Gateway) refused(kind carrier.Kind, peer netip.AddrPort, site string, cause error) {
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
			if leaf := certs.Outdated(cause, g.rules().CA.Current()); leaf != nil {
				refused.CertificateExpires = leaf.NotAfter
			}
		}
		g.Record.Refuse(refused, proxy.Reason(result), "tunnel refused: "+detail)
	}
	g.Record.Warn("tunnel refused", result,
		slog.String("peer", peer.String()), slog.String("transport", kind), slog.String("site", site), slog.String("detail", detail))
}
