package doctor

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/pires/go-proxyproto"
	"golang.org/x/sync/errgroup"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/pump"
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

// ProbeRoutes follows each route of settings through the gateway at address,
// as far as one can without a certificate: to the hop's own. Each step's peer is a route's host.
func ProbeRoutes(ctx context.Context, address string, settings *config.Settings, timeout time.Duration) []Step {
	routes := slices.SortedFunc(slices.Values(settings.Proxy.Routes), func(a, b proxy.Route) int { return cmp.Compare(a.Host, b.Host) })
	results := make([]Step, len(routes))
	var probes errgroup.Group
	probes.SetLimit(maxRouteProbes)
	for i, route := range routes {
		probes.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			results[i] = routeProbe{address, settings, route}.retry(ctx).of(route.Host, check{}, 0)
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

func (p routeProbe) retry(ctx context.Context) Step {
	if len(p.route.Backends) == 0 {
		return fail("the hop's Service has no ready pod")
	}
	v := p.try(ctx)
	for v.Result == Fail && resource.Sleep(ctx, routeRetryInterval) {
		v = p.try(ctx)
	}
	return v
}

func (p routeProbe) try(ctx context.Context) Step {
	relay, relayed := p.settings.Relays[p.route.Host]
	if relayed && relay.Cert == "" {
		return p.dialHop(ctx, "the relay has no TLS")
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", p.address)
	if err != nil {
		return fail("cannot reach the gateway: %v", err)
	}
	defer conn.Close()
	if p.requiresProxyHeader(conn) {
		_, _ = proxyproto.HeaderProxyFromAddrs(1, conn.LocalAddr(), conn.RemoteAddr()).WriteTo(conn) // The handshake would fail too.
	}
	var cert *x509.Certificate
	err = tls.Client(conn, &tls.Config{
		ServerName:         strings.Replace(p.route.Host, "*", "meshgate-probe", 1),
		InsecureSkipVerify: true, // The mesh's CA is not at hand, and nothing is sent.
		VerifyConnection: func(state tls.ConnectionState) error {
			cert = state.PeerCertificates[0]
			return nil
		},
	}).HandshakeContext(ctx)
	if code, _ := tlsutil.ReceivedAlert(err); cert == nil && code == tlsutil.AlertAccessDenied && len(p.route.AllowFrom) > 0 {
		return p.dialHop(ctx, "the route's allow list does not admit this address")
	}
	if cert == nil { // An error after it is the hop's refusal of a client without a certificate.
		return fail("the gateway took the connection, but no hop answered; meshgate status there says why: %v", err)
	}
	if err := cert.VerifyHostname(p.route.Host); err != nil && !strings.HasPrefix(p.route.Host, "*") {
		return fail("nodes will refuse the server that answered: %v", err)
	}
	if relayed {
		return p.dialHop(ctx, "the relay answered")
	}
	return pass("%q answered through the gateway", cert.Subject.CommonName)
}

// requiresProxyHeader reports whether the gateway requires one of this connection's address.
func (p routeProbe) requiresProxyHeader(conn net.Conn) bool {
	from := pump.AddrPort(conn.LocalAddr()).Addr()
	holdsUs := func(network netip.Prefix) bool { return network.Contains(from) }
	return slices.ContainsFunc(p.settings.Proxy.Listeners, func(l proxy.Listener) bool {
		return !l.Plaintext && slices.ContainsFunc(l.AcceptProxyFrom, holdsUs)
	})
}

// dialHop checks the rest of a path that cannot be followed through the gateway.
func (p routeProbe) dialHop(ctx context.Context, why string) Step {
	var failure error
	for _, backend := range p.route.Backends {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", backend)
		if err == nil {
			conn.Close()
			return pass("%s; %s accepts a direct connection", why, backend)
		}
		failure = cmp.Or(failure, err)
	}
	return fail("%s, and no hop accepts a direct connection: %v", why, failure)
}
