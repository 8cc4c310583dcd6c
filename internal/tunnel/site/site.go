// Package site is the end of the tunnel that a remote site's peers dial. It is the
// handler of a [proxy.Server], which accepts, limits, lists and drains those peers.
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
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/proxy"
)

const (
	transportAuto = "auto"
	transportTCP  = "tcp"
	// onlyRoute takes every peer, since it is the gateway that routes by name.
	onlyRoute = "*"
	// maxPeers bounds the local connections over all transports.
	maxPeers = 2 * tunnel.MaxStreams
	// drain is short, since a site's peers have nowhere else to go. A transfer gets as long as at a gateway.
	drain = time.Second
)

// carriersOf has the carriers that each transport may use, the best first.
var carriersOf = map[string][]carrier.Kind{
	transportAuto: {carrier.TLS, carrier.QUIC},
	carrier.TLS:   {carrier.TLS},
	carrier.QUIC:  {carrier.QUIC},
	transportTCP:  nil,
}

// Options are the flags of meshgate connect.
type Options struct {
	// Listen is the address that peers dial.
	Listen string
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
	// CongestionControl is as a listener's, for what the site sends over TCP.
	CongestionControl string
	// MaxBufferMemory is the budget for large buffers, or zero for the default.
	MaxBufferMemory int64
}

// Site is the end of the tunnel that a remote site's peers dial.
type Site struct {
	options Options
	hold    time.Duration
	server  *proxy.Server
	store   *certs.Store
	uplink  *uplink
	log     *slog.Logger
	metrics *siteMetrics
	links   *tunnel.Group
	stop    context.CancelFunc

	// adoptions take in the peers of an earlier process, at Start.
	adoptions []func()

	// mu is held for the whole of a hand-off.
	mu sync.Mutex
	// settled has the peers that are held or carried.
	settled map[*peer]bool
	// moving counts the peers that have been saved or loaded, until the hand-off is done.
	moving int
}

// New checks the options and loads the certificates. It does no I/O on the network.
// Give the server [Site.Config], and call [Site.Start] before its own.
func New(options Options, server *proxy.Server, store *certs.Store, log *slog.Logger) (*Site, error) {
	u, err := newUplink(options, store, log)
	if err != nil {
		return nil, err
	}
	s := &Site{
		options: options, hold: defaultHold, server: server, store: store, uplink: u,
		log: u.log, settled: map[*peer]bool{}, stop: func() {},
		links: &tunnel.Group{Memory: server.Memory(), Wait: u.resumeTimeout, Log: u.log},
	}
	s.metrics = newSiteMetrics(s)
	u.opened, u.wrap = s.metrics.tunnels.Inc, server.Wrap
	return s, nil
}

// newUplink is the part of [New] that a check needs too.
func newUplink(options Options, store *certs.Store, log *slog.Logger) (*uplink, error) {
	gateways, err := options.gateways()
	if err != nil {
		return nil, err
	}
	congestion, err := pump.ParseCongestion(cmp.Or(options.CongestionControl, pump.CongestionAuto))
	if err := cmp.Or(err, pump.CheckCongestion(congestion)); err != nil {
		return nil, fmt.Errorf("--congestion-control: %w", err)
	}
	kinds, known := carriersOf[options.Transport]
	var credentials certs.Credentials
	switch {
	case !known:
		return nil, fmt.Errorf("--transport %.100q: it must be auto, quic or tcp, or tls for the carrier that passes through proxies",
			options.Transport)
	case options.Unresponsive != 0 && options.Unresponsive < 5*time.Second:
		return nil, fmt.Errorf("--unresponsive %s: it must be at least 5s, which is how long a silent tunnel takes to replace",
			options.Unresponsive)
	case kinds != nil:
		if credentials, err = options.credentials(store); err != nil {
			return nil, err
		}
	}

	names := make([]string, len(gateways))
	for i, g := range gateways {
		names[i] = g.String()
	}
	u := &uplink{
		network: network{gateways: gateways, lookup: net.DefaultResolver.LookupNetIP, resolvers: systemResolvers, congestion: congestion},
		kinds:   kinds, log: log.With("gateway", strings.Join(names, ",")), changed: make(chan struct{}),
		failures: map[attemptKey]attempt{}, waiting: map[*tunnel.Link]bool{}, searching: map[*tunnel.Link]bool{},
	}
	u.options = carrier.DialOptions{
		Credentials: credentials, Log: u.log, Unresponsive: options.Unresponsive, Congestion: congestion, OnChange: u.announce,
	}
	return u, nil
}

func (o *Options) credentials(store *certs.Store) (certs.Credentials, error) {
	if o.CA == "" || o.Cert == "" || o.Key == "" {
		return certs.Credentials{}, errors.New("--ca, --cert and --key are all required: " +
			"the mesh CA, and this node's certificate with its key")
	}
	return store.Credentials(o.Cert, o.Key, o.CA)
}

// Config returns the configuration that makes a server this site's.
func (s *Site) Config() proxy.Config {
	timeouts := proxy.DefaultTimeouts()
	timeouts.Hello, timeouts.Drain = requestTimeout, drain
	// The gateway's timeouts end a silent connection, so the site's are only a last resort.
	timeouts.Idle, timeouts.HalfClose = 365*24*time.Hour, time.Hour
	timeouts.Unresponsive = cmp.Or(s.options.Unresponsive, timeouts.Unresponsive)
	return proxy.Config{
		Listeners: []proxy.Listener{{Address: s.options.Listen, Opaque: true}},
		Routes:    []proxy.Route{{Host: onlyRoute, Source: "connect", Handler: s}},
		Timeouts:  timeouts,
		Limits:    proxy.Limits{MaxConnections: maxPeers, MaxBufferMemory: s.options.MaxBufferMemory},
	}
}

// Collector returns the site's metrics.
func (s *Site) Collector() prometheus.Collector { return s.metrics }

// Start opens the tunnel, and goes on with the peers of an earlier process.
func (s *Site) Start() {
	s.uplink.setListening(pump.AddrPort(s.server.Addrs()[0]), s.log)
	ctx, cancel := context.WithCancel(context.Background())
	s.stop = cancel
	s.uplink.running.Go(func() { s.uplink.run(ctx) })
	for _, adopt := range s.adoptions {
		adopt()
	}
	s.adoptions = nil
}

// Close closes the tunnels. Close the server first, as they carry its connections' last bytes.
func (s *Site) Close() {
	s.stop()
	s.uplink.running.Wait()
}
