package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/meshgate/meshgate/internal/receptor"
	"github.com/meshgate/meshgate/internal/tunnel/site"
	"github.com/meshgate/meshgate/tlsutil"
)

const (
	// identityTimeout is short, as a gateway answers plain HTTP at once.
	identityTimeout = 3 * time.Second
	// siteEndPrefix begins every HTTP refusal from the site end of a tunnel.
	siteEndPrefix = "meshgate connect: "
)

// Receptor's WebSocket library knows no other kind of proxy.
var errProxyScheme = errors.New("a proxy must be http:// or socks5://")

func (p *probe) resolve(ctx context.Context) (err error) {
	// A tcp-peer ignores the proxy variables.
	if p.target.UsesWebSocket() {
		p.proxy, err = p.options.proxyFor(&url.URL{Scheme: p.httpScheme(), Host: p.dialAddress()})
	}
	if p.proxy != nil {
		// In a malformed one, part of the password passes for the host.
		p.proxy, p.proxyErr = site.ParseProxy(p.proxy.String())
		return nil
	}
	if host, isName := p.dialHost(); err == nil && isName {
		p.addresses, err = p.options.resolver.LookupNetIP(ctx, "ip", host)
	}
	return err
}

func (p *probe) dialHost() (host string, isName bool) {
	host, _, _ = net.SplitHostPort(p.dialAddress()) // It was checked when parsed.
	_, err := netip.ParseAddr(host)
	return host, err != nil
}

func (p *probe) connect(ctx context.Context) (err error) {
	direct := &net.Dialer{Resolver: p.options.resolver}
	switch {
	case p.proxyErr != nil:
		err = p.proxyErr
	case p.proxy == nil:
		p.conn, err = direct.DialContext(ctx, "tcp", p.dialAddress())
	case p.proxy.Scheme != "http" && p.proxy.Scheme != "socks5":
		err = errProxyScheme
	default:
		p.conn, err = site.DialThrough(ctx, p.proxy, p.dialAddress(), direct.DialContext)
	}
	return err
}

// needsIdentity reports whether the diagnosis depends on what the ingress is.
// Asking costs a line in its log, so a clear case does not.
func (p *probe) needsIdentity() bool {
	if p.stopped == stageHello {
		_, answered := p.notTLS()
		address, isTCP := p.conn.RemoteAddr().(*net.TCPAddr)
		// The site end of a tunnel sends this alert too, for causes of its own.
		return !answered && (!p.alerted() || p.alerted(tlsutil.AlertInternalError) && isTCP && address.IP.IsLoopback())
	}
	return p.chain != nil && (p.timedOut() || p.certRequest == nil && !p.certificateIsHops())
}

// identify sends plain HTTP to the TLS port, which a gateway and the site end
// of a tunnel each answer with a hint that bears its name.
func (p *probe) identify(ctx context.Context) {
	a := p.ask(ctx, false, "GET / HTTP/1.0\r\nUser-Agent: doctor\r\n\r\n")
	p.siteEnd = strings.HasPrefix(a.explanation, siteEndPrefix)
	p.meshgate = p.siteEnd || a.status == http.StatusBadRequest && strings.Contains(a.explanation, "meshgate")
}

func (p *probe) dialAddress() string { return cmp.Or(p.options.Address, p.target.HostPort()) }

func (p *probe) httpScheme() string {
	if p.target.UsesTLS() {
		return "https"
	}
	return "http"
}

// WithFix adds the fix to an error that says that a file is not for this user to read.
func WithFix(err error) error {
	if fix := receptor.FixFile(err, ""); fix != "" {
		return fmt.Errorf("%w. %s", err, fix)
	}
	return err
}
