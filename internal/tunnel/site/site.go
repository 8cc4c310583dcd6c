// Package site is the end of the tunnel that a remote site's peers dial.
package site

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

const (
	transportAuto = "auto"
	transportTCP  = "tcp"
	// maxPeers bounds the local connections over all transports.
	maxPeers    = 2 * tunnel.MaxStreams
	acceptPause = 100 * time.Millisecond
)

// Options are the flags of meshgate connect.
type Options struct {
	// Gateway is a list of host:port, for both UDP and TCP, with commas between. The port defaults to 443.
	Gateway string
	// ServerName is the name in the gateway's certificate. It defaults to each gateway's host.
	ServerName string
	// NameForAddresses, if set, is the default in place of a host that is an IP address.
	NameForAddresses string
	// Transport is "auto", "quic", "tls" or "tcp". The last needs no certificates.
	Transport     string
	CA, Cert, Key string
	// Proxy is the URL of a proxy for TCP, or "none". It defaults to HTTPS_PROXY.
	Proxy string
	// Unresponsive is the silence that ends a tunnel or a socket. Zero leaves the first to the gateway.
	Unresponsive time.Duration
	// MaxBufferMemory is the budget for large buffers, or zero for the default.
	MaxBufferMemory int64
}

// Site is the end of the tunnel that a remote site's peers dial.
type Site struct {
	transport string
	hold      time.Duration
	uplink    *uplink
	memory    *resource.Budget
	engine    *pump.Portable
	log       *slog.Logger
	record    *proxy.Record
	metrics   *siteMetrics
	// peers counts the local connections, of which held wait for the gateway.
	peers, held atomic.Int64
	lastID      atomic.Uint64

	// handOff is held to read while a connection is added, and to write while the links are frozen.
	handOff sync.RWMutex
	// inherited runs the links of an earlier process.
	inherited []func(context.Context)

	mu          sync.Mutex
	connections map[uint64]*connection
}

// New checks the options and loads the certificates. It does no I/O on the network.
func New(options Options, store *certs.Store, log *slog.Logger) (*Site, error) {
	gateways, err := parseGateways(options.Gateway)
	if err != nil {
		return nil, err
	}
	names := make([]string, len(gateways))
	for i, g := range gateways {
		if g.proxy, err = proxyFor(options.Proxy, g); err != nil {
			return nil, err
		}
		if names[i], g.serverName = g.String(), cmp.Or(options.ServerName, g.host); net.ParseIP(g.host) != nil {
			g.serverName = cmp.Or(options.ServerName, options.NameForAddresses, g.host)
		}
	}
	kinds, known := map[string][]carrier.Kind{
		transportAuto: {carrier.TLS, carrier.QUIC}, carrier.QUIC: {carrier.QUIC}, carrier.TLS: {carrier.TLS}, transportTCP: nil,
	}[options.Transport]
	var credentials certs.Credentials
	switch {
	case !known:
		return nil, fmt.Errorf("--transport %.100q: it must be auto, quic or tcp, or tls for the carrier that passes through proxies", options.Transport)
	case options.Unresponsive != 0 && options.Unresponsive < 5*time.Second:
		return nil, fmt.Errorf("--unresponsive %s: it must be at least 5s, which is how long a silent tunnel takes to replace", options.Unresponsive)
	case kinds == nil:
	case options.CA == "" || options.Cert == "" || options.Key == "":
		return nil, errors.New("--ca, --cert and --key are all required: the mesh CA, and this node's certificate with its key")
	default:
		if credentials, err = store.Credentials(options.Cert, options.Key, options.CA); err != nil {
			return nil, err
		}
	}

	s := &Site{
		transport: options.Transport, hold: defaultHold, memory: resource.NewBudget(options.MaxBufferMemory),
		log: log.With("gateway", strings.Join(names, ",")), connections: map[uint64]*connection{},
	}
	s.record, s.engine, s.metrics = proxy.NewRecord(s.log), pump.NewPortable(s.memory), newSiteMetrics(s)
	// The gateway's timeouts end a silent connection, so the site's are only a last resort.
	s.engine.SetTimeouts(pump.Timeouts{Idle: 365 * 24 * time.Hour, HalfClose: time.Hour, Unresponsive: cmp.Or(options.Unresponsive, pump.DefaultUnresponsive)})
	s.uplink = &uplink{
		network: &network{gateways: gateways, lookup: net.DefaultResolver.LookupNetIP, nameservers: systemNameservers},
		options: carrier.DialOptions{Credentials: credentials, Unresponsive: options.Unresponsive},
		quota:   tunnel.NewQuota(s.memory), kinds: kinds, log: s.log, opened: s.metrics.tunnels.Inc, wrap: s.engine.Wrap,
		failures: map[attemptKey]failure{}, resume: defaultResume, changed: make(chan struct{}),
	}
	s.uplink.options.OnChange = s.uplink.announce
	return s, nil
}

// Collector returns the site's metrics.
func (s *Site) Collector() prometheus.Collector { return s.metrics }

// Serve carries the listener's peers to the gateway until ctx ends. It then
// closes the listener, the connections and the tunnel, in about a second.
// If the listener is closed sooner, it returns after the last connection.
func (s *Site) Serve(ctx context.Context, listener *net.TCPListener) {
	s.uplink.network.setListening(pump.AddrPort(listener.Addr()), s.log)
	defer s.record.Flush()
	defer s.engine.Close()
	// The tunnels outlive the connections, whose last bytes they carry.
	tunnelling, closeTunnels := context.WithCancel(context.WithoutCancel(ctx))
	var tunnels, running sync.WaitGroup
	tunnels.Go(func() { s.uplink.run(tunnelling) })
	tunnels.Go(func() { s.sample(tunnelling) })
	defer tunnels.Wait()
	defer closeTunnels()
	defer running.Wait()
	for _, run := range s.inherited {
		running.Go(func() { run(ctx) })
	}
	s.inherited = nil
	context.AfterFunc(ctx, func() { listener.Close() })
	for {
		peer, err := listener.AcceptTCP()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			s.record.Warn("cannot accept a connection", "accept_failed", slog.String("detail", err.Error()))
			time.Sleep(acceptPause)
		case s.peers.Add(1) > maxPeers:
			s.peers.Add(-1)
			s.report(pump.AddrPort(peer.RemoteAddr()), "", refusedOverLimit, fmt.Sprintf("the limit of %d local connections is reached", maxPeers))
			_, _ = peer.Write(tlsutil.AlertInternalError.Record()) // A new socket has room for it.
			peer.Close()
		default:
			running.Go(func() {
				defer s.peers.Add(-1)
				s.servePeer(ctx, peer)
			})
		}
	}
}
