package doctor

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/pires/go-proxyproto"
	"golang.org/x/sync/errgroup"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/logging"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

const (
	maxRouteProbes = 32
	// routeRetryInterval spaces the tries of a route. A new pod's first ones
	// can fail while its network policy is being applied.
	routeRetryInterval = time.Second
)

// RouteResult says whether a route leads to its hop. Detail is safe to print.
type RouteResult struct {
	Host, Detail string
	OK           bool
}

// ProbeRoutes follows each route of settings through the gateway at address,
// as far as one can without a certificate: to the hop's own.
func ProbeRoutes(ctx context.Context, address string, settings *config.Settings, timeout time.Duration) []RouteResult {
	routes := slices.SortedFunc(slices.Values(settings.Proxy.Routes), func(a, b proxy.Route) int { return cmp.Compare(a.Host, b.Host) })
	results := make([]RouteResult, len(routes))
	var probes errgroup.Group
	probes.SetLimit(maxRouteProbes)
	for i, route := range routes {
		probes.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			detail, err := routeProbe{address, settings, route}.retry(ctx)
			if err != nil {
				detail = err.Error()
			}
			results[i] = RouteResult{Host: route.Host, Detail: logging.Printable(detail), OK: err == nil}
			return nil
		})
	}
	_ = probes.Wait() // Each failure is in its result.
	return results
}

type routeProbe struct {
	address  string
	settings *config.Settings
	route    proxy.Route
}

func (p routeProbe) retry(ctx context.Context) (detail string, err error) {
	if len(p.route.Backends) == 0 {
		return "", errors.New("the hop's Service has no ready pod")
	}
	detail, err = p.try(ctx)
	for err != nil && resource.Sleep(ctx, routeRetryInterval) {
		detail, err = p.try(ctx)
	}
	return detail, err
}

func (p routeProbe) try(ctx context.Context) (string, error) {
	relay, relayed := p.settings.Relays[p.route.Host]
	if relayed && relay.Cert == "" {
		return p.dialHop(ctx, "the relay has no TLS")
	}
	cert, err := p.certificate(ctx)
	if code, _ := tlsutil.ReceivedAlert(err); code == tlsutil.AlertAccessDenied && len(p.route.AllowFrom) > 0 {
		return p.dialHop(ctx, "the route's allow list does not admit this address")
	}
	if err != nil {
		return "", err
	}
	if !strings.HasPrefix(p.route.Host, "*") {
		if err := cert.VerifyHostname(p.route.Host); err != nil {
			return "", fmt.Errorf("nodes will refuse the server that answered: %w", err)
		}
	}
	if relayed {
		return p.dialHop(ctx, "the relay answered")
	}
	return fmt.Sprintf("%q answered through the gateway", cert.Subject.CommonName), nil
}

// certificate returns the one that answers the route's name at the gateway.
func (p routeProbe) certificate(ctx context.Context) (cert *x509.Certificate, err error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", p.address)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the gateway: %w", err)
	}
	defer conn.Close()
	if p.requiresProxyHeader(conn) {
		_, _ = proxyproto.HeaderProxyFromAddrs(1, conn.LocalAddr(), conn.RemoteAddr()).WriteTo(conn) // The handshake would fail too.
	}
	err = tls.Client(conn, &tls.Config{
		ServerName:         strings.Replace(p.route.Host, "*", "meshgate-probe", 1),
		InsecureSkipVerify: true, // The mesh's CA is not at hand, and nothing is sent.
		VerifyConnection: func(state tls.ConnectionState) error {
			cert = state.PeerCertificates[0]
			return nil
		},
	}).HandshakeContext(ctx)
	if cert == nil {
		return nil, fmt.Errorf("the gateway took the connection, but no hop answered; meshgate status there says why: %w", err)
	}
	return cert, nil // The hop goes on to refuse a client without a certificate.
}

// requiresProxyHeader reports whether the gateway requires one of this connection's address.
func (p routeProbe) requiresProxyHeader(conn net.Conn) bool {
	from := netip.MustParseAddrPort(conn.LocalAddr().String()).Addr()
	holdsUs := func(network netip.Prefix) bool { return network.Contains(from) }
	return slices.ContainsFunc(p.settings.Proxy.Listeners, func(l proxy.Listener) bool {
		return !l.Plaintext && slices.ContainsFunc(l.AcceptProxyFrom, holdsUs)
	})
}

// dialHop checks the rest of a path that cannot be followed through the gateway.
func (p routeProbe) dialHop(ctx context.Context, why string) (string, error) {
	var failure error
	for _, backend := range p.route.Backends {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", backend)
		if err == nil {
			conn.Close()
			return fmt.Sprintf("%s; %s accepts a direct connection", why, backend), nil
		}
		failure = cmp.Or(failure, err)
	}
	return "", fmt.Errorf("%s, and no hop accepts a direct connection: %w", why, failure)
}
