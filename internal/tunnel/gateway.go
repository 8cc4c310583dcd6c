package tunnel

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/quic-go/quic-go"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/config"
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
	refusals    *refusalLog
	refused     refusalHistory
	metrics     *gatewayMetrics
	credentials atomic.Pointer[credentials]
	gate        *gate
	roster      roster
	buffers     bufferCheck

	// mu orders Start and Close.
	mu   sync.Mutex
	stop func() error
}

// NewGateway loads the certificates. It does no I/O on the network.
func NewGateway(cfg config.Tunnel, store *certs.Store, sink Sink, log *slog.Logger) (*Gateway, error) {
	g := &Gateway{store: store, sink: sink, log: log, refusals: newRefusalLog(log), gate: newGate()}
	g.metrics = newGatewayMetrics(g.roster.census)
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
	loaded, err := loadCredentials(g.store, cfg.Cert, cfg.Key, cfg.ClientCA)
	if err != nil {
		return nil, err
	}
	return func() { g.credentials.Store(loaded) }, nil
}

// Collector returns the gateway's tunnel metrics.
func (g *Gateway) Collector() prometheus.Collector { return g.metrics }

// AddRefusals adds the tunnels that were refused to a proxy's statistics, as
// connections that had no route.
func (g *Gateway) AddRefusals(stats *proxy.Stats) { g.refused.addTo(stats) }

// Start serves sites on conn, which the gateway owns even if Start fails.
// It may be called again after Close, as when an upgrade is rolled back.
func (g *Gateway) Start(conn *net.UDPConn) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stop != nil {
		return errors.Join(errors.New("tunnel: already started"), conn.Close())
	}
	resetKey, err := g.credentials.Load().resetKey()
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	transport := newTransport(&socket{UDPConn: conn})
	transport.StatelessResetKey = resetKey
	transport.VerifySourceAddress = g.mustProveAddress
	transport.ConnContext = g.beginHandshake
	listener, err := transport.Listen(&tls.Config{
		MinVersion:             tls.VersionTLS13,
		SessionTicketsDisabled: true,
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			return g.credentials.Load().gatewayTLS(), nil
		},
	}, quicConfig(maxStreamsPerSite+1)) // One more for the control stream.
	if err != nil {
		return errors.Join(fmt.Errorf("tunnel: listen on %s: %w", conn.LocalAddr(), err), conn.Close())
	}
	g.buffers.inspect(conn, g.log)
	g.roster.open()

	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { g.accept(ctx, listener, &serving) })
	g.stop = func() error {
		cancel()
		// From here on a new handshake gets no answer, so its site repeats it
		// to the next owner of the socket.
		err := listener.Close()
		g.partAll()
		err = errors.Join(err, transport.Close(), conn.Close())
		serving.Wait()
		return err
	}
	return nil
}

// Close ends every tunnel, tells its site, and then closes the socket.
func (g *Gateway) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	stop := g.stop
	if stop == nil {
		return nil
	}
	g.stop = nil
	return stop()
}

func (g *Gateway) partAll() {
	cause := &proxy.CloseError{Reason: proxy.ReasonShutdown, Detail: "the tunnel was closed"}
	var parting sync.WaitGroup
	for _, t := range g.roster.close() {
		parting.Go(func() { t.part(cause) })
	}
	parting.Wait()
}

func (g *Gateway) accept(ctx context.Context, listener *quic.Listener, serving *sync.WaitGroup) {
	for {
		conn, err := listener.Accept(ctx)
		if err != nil {
			if ctx.Err() == nil {
				g.log.Error("the tunnel's socket has failed", "error", err.Error())
			}
			return
		}
		serving.Go(func() { g.serve(ctx, conn) })
	}
}

func (g *Gateway) mustProveAddress(net.Addr) bool {
	underLoad := g.gate.underLoad()
	if underLoad {
		g.metrics.retries.Inc()
	}
	return underLoad
}

// handshake follows a connection from its first packet to its control stream.
type handshake struct {
	// leave gives up the place in the gate.
	leave func()
	// unwatch stops the report of a failure, unless it has begun.
	unwatch func() bool
}

type handshakeKey struct{}

func (g *Gateway) beginHandshake(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
	leave, err := g.gate.enter(client.RemoteAddr, client.AddrVerified)
	if err != nil {
		g.refuse(resultOverLimit, client.RemoteAddr, "", err)
		return nil, err
	}
	unwatch := context.AfterFunc(ctx, func() {
		leave()
		if cause := context.Cause(ctx); isCertificateError(cause) {
			g.refuse(resultBadCertificate, client.RemoteAddr, claimedName(cause), cause)
		} else {
			g.refuse(resultFailed, client.RemoteAddr, "", cause)
		}
	})
	return context.WithValue(ctx, handshakeKey{}, handshake{leave, unwatch}), nil
}

// claimedName returns the name in a certificate that was not trusted.
func claimedName(err error) string {
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok && len(untrusted.UnverifiedCertificates) > 0 {
		return siteName(untrusted.UnverifiedCertificates[0])
	}
	return ""
}

func (g *Gateway) refuse(result string, peer net.Addr, site string, cause error) {
	g.metrics.handshakes.WithLabelValues(result).Inc()
	if result != resultFailed { // Scanners fail too, and so do a site's surplus dials.
		g.refused.add(proxy.Reason(result), peer, site, "tunnel refused: "+describe(cause))
	}
	g.refusals.warn("tunnel refused", result,
		slog.String("peer", addrPort(peer).String()), slog.String("site", site), slog.String("detail", describe(cause)))
}
