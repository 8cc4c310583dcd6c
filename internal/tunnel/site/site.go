// Package site is the end of the tunnel that a remote site's peers dial.
package site

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/internal/budget"
	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/record"
	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/proxy"
)

const (
	transportAuto      = "auto"
	transportTCP       = "tcp"
	defaultGatewayPort = "443"
	// maxPeers bounds the local connections over both transports.
	maxPeers    = 2 * carrier.MaxStreams
	acceptPause = 100 * time.Millisecond
)

// Options are the flags of meshgate connect.
type Options struct {
	// Gateway is host:port, for both UDP and TCP. The port defaults to 443.
	Gateway string
	// ServerName is the name in the gateway's certificate. It defaults to Gateway's host.
	ServerName string
	// Transport is "auto", "quic" or "tcp". The last needs no certificates.
	Transport     string
	CA, Cert, Key string
}

// Site is the end of the tunnel that a remote site's peers dial.
type Site struct {
	gateway   string
	transport string
	uplink    *uplink
	engine    *pump.Portable
	log       *slog.Logger
	record    *record.Record
	metrics   *siteMetrics
	peers     atomic.Int64
	// listening is the address that peers dial.
	listening *net.TCPAddr
	// fellBack is when a peer last waited for the tunnel in vain and then got through over TCP.
	fellBack atomic.Pointer[time.Time]
}

// New checks the options and loads the certificates. It does no I/O on the network.
func New(options Options, store *certs.Store, log *slog.Logger) (*Site, error) {
	host, port, err := parseGateway(options.Gateway)
	if err != nil {
		return nil, err
	}
	var loaded *carrier.Credentials
	switch options.Transport {
	case transportAuto, carrier.QUIC:
		if options.CA == "" || options.Cert == "" || options.Key == "" {
			return nil, errors.New("--ca, --cert and --key are all required: the mesh CA, and this node's certificate with its key")
		}
		if loaded, err = carrier.LoadCredentials(store, options.Cert, options.Key, options.CA); err != nil {
			return nil, err
		}
	case transportTCP:
	default:
		return nil, fmt.Errorf("--transport %.100q: it must be auto, quic or tcp", options.Transport)
	}
	s := &Site{gateway: net.JoinHostPort(host, strconv.Itoa(int(port))), transport: options.Transport}
	s.log = log.With("gateway", s.gateway)
	s.record, s.engine = record.New(s.log), pump.NewPortable(budget.New(0))
	// The gateway's timeouts end a silent connection, so the site's are only a last resort.
	s.engine.SetTimeouts(pump.Timeouts{Idle: 365 * 24 * time.Hour, HalfClose: time.Hour, Unresponsive: pump.DefaultUnresponsive})
	s.uplink = newUplink(host, port, cmp.Or(options.ServerName, host), loaded, s.log)
	s.metrics = newSiteMetrics(s.uplink)
	s.uplink.opened = s.metrics.tunnels.Inc
	return s, nil
}

func parseGateway(address string) (host string, port uint16, err error) {
	if address == "" {
		return "", 0, errors.New("--gateway is required: the gateway's HOST:PORT")
	}
	withPort := address
	if _, _, err := net.SplitHostPort(address); err != nil {
		withPort = net.JoinHostPort(strings.Trim(address, "[]"), defaultGatewayPort)
	}
	canonical, err := proxy.ParseBackend(withPort)
	if err != nil {
		return "", 0, fmt.Errorf("--gateway %.300q: write it as HOST:PORT or [v6]:PORT, with a port from 1 to 65535", address)
	}
	host, digits, _ := net.SplitHostPort(canonical) // ParseBackend has checked both.
	number, _ := strconv.ParseUint(digits, 10, 16)
	return host, uint16(number), nil
}

// Collector returns the site's metrics.
func (s *Site) Collector() prometheus.Collector { return s.metrics }

// Serve carries the listener's peers to the gateway until ctx ends. It then
// closes the listener, the connections and the tunnel, in about a second at most.
func (s *Site) Serve(ctx context.Context, listener *net.TCPListener) {
	s.listening, _ = listener.Addr().(*net.TCPAddr)
	defer s.record.Flush()
	defer s.engine.Close()
	var running sync.WaitGroup
	defer running.Wait()
	if s.transport != transportTCP {
		running.Go(func() { s.uplink.run(ctx) })
	}
	running.Go(func() {
		<-ctx.Done()
		listener.Close()
	})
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
			s.report(peer, request{}, refusedOverLimit, fmt.Sprintf("the limit of %d local connections is reached", maxPeers))
			_, _ = peer.Write(tunnel.AlertRecord(tunnel.AlertInternalError)) // A new socket has room for it.
			peer.Close()
		default:
			running.Go(func() {
				defer s.peers.Add(-1)
				s.servePeer(ctx, peer)
			})
		}
	}
}
