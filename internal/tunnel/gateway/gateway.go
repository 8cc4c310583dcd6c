// Package gateway is the end of the tunnel that sites dial.
package gateway

import (
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/record"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/proxy"
)

// Sink takes over the connections that come out of tunnels. [proxy.Server] is one.
type Sink interface {
	// ServeConn returns at once and owns conn.
	ServeConn(conn net.Conn, transport, site string)
}

// Gateway is the end of the tunnel that sites dial.
type Gateway struct {
	store       *certs.Store
	sink        Sink
	log         *slog.Logger
	record      *record.Record
	metrics     *gatewayMetrics
	credentials atomic.Pointer[carrier.Credentials]
	registry    registry
	buffers     carrier.BufferCheck

	// mu orders Start and Close.
	mu       sync.Mutex
	socket   *net.UDPConn
	listener *carrier.Listener
}

// New loads the certificates. It does no I/O on the network.
func New(cfg config.Tunnel, store *certs.Store, sink Sink, events *record.Record, log *slog.Logger) (*Gateway, error) {
	g := &Gateway{store: store, sink: sink, log: log, record: events}
	g.metrics = newGatewayMetrics(g.registry.count)
	commit, err := g.Prepare(cfg)
	if err != nil {
		return nil, err
	}
	commit()
	return g, nil
}

// Prepare loads the certificates of a new configuration; commit puts them to
// use. A tunnel whose certificate is no longer trusted keeps the connections
// it has, and gets no new ones.
func (g *Gateway) Prepare(cfg config.Tunnel) (commit func(), err error) {
	loaded, err := carrier.LoadCredentials(g.store, cfg.Cert, cfg.Key, cfg.ClientCA)
	if err != nil {
		return nil, err
	}
	return func() { g.credentials.Store(loaded) }, nil
}

// Collector returns the gateway's tunnel metrics.
func (g *Gateway) Collector() prometheus.Collector { return g.metrics }

// Start serves sites on conn, which the gateway owns even if Start fails.
// It may be called again after Close, as when an upgrade is rolled back.
func (g *Gateway) Start(conn *net.UDPConn) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.listener != nil {
		return errors.Join(errors.New("tunnel: already started"), conn.Close())
	}
	g.registry.open()
	listener, err := carrier.Listen(conn, g, g.log)
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	g.socket, g.listener = conn, listener
	g.buffers.Inspect(conn, g.log)
	return nil
}

// Close ends every tunnel, tells its site, and then closes the socket.
func (g *Gateway) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	listener := g.listener
	if g.listener = nil; listener == nil {
		return nil
	}
	return errors.Join(listener.Close(g.shutdownTunnels), g.socket.Close())
}

func (g *Gateway) shutdownTunnels() {
	cause := &proxy.CloseError{Reason: proxy.ReasonShutdown, Detail: "the tunnel was closed"}
	var closing sync.WaitGroup
	for _, t := range g.registry.close() {
		closing.Go(func() { t.Shutdown(cause) })
	}
	closing.Wait()
}

// Credentials implements [carrier.Acceptor].
func (g *Gateway) Credentials() *carrier.Credentials { return g.credentials.Load() }

// Retried implements [carrier.Acceptor].
func (g *Gateway) Retried() { g.metrics.retries.Inc() }

// Refused implements [carrier.Acceptor].
func (g *Gateway) Refused(peer netip.AddrPort, site string, cause error) {
	result := resultFailed
	if carrier.IsCertificateError(cause) {
		result = resultBadCertificate
	} else if errors.Is(cause, carrier.ErrTooManyHandshakes) || errors.Is(cause, errTooManyTunnels) || errors.Is(cause, errGatewayFull) {
		result = resultOverLimit
	}
	g.metrics.handshakes.WithLabelValues(result).Inc()
	if result != resultFailed { // Scanners fail too, and so do a site's surplus dials.
		g.record.Refuse(record.Conn{Peer: peer, Transport: carrier.QUIC, Site: site}, result, "tunnel refused: "+carrier.Describe(cause))
	}
	g.record.Warn("tunnel refused", result, slog.String("peer", peer.String()), slog.String("site", site), slog.String("detail", carrier.Describe(cause)))
}
