package doctor

import (
	"bufio"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	socks "golang.org/x/net/proxy"

	"github.com/meshgate/meshgate/tlsutil"
)

const (
	// maxProxyAnswer bounds the head of a proxy's answer to CONNECT.
	maxProxyAnswer = 64 << 10
	// identityTimeout is short, as a gateway answers plain HTTP at once.
	identityTimeout = 3 * time.Second
	// siteEndPrefix begins every HTTP refusal from the site end of a tunnel.
	siteEndPrefix = "meshgate connect: "
)

// Receptor's WebSocket library knows no other kind of proxy.
var errProxyScheme = errors.New("a proxy must be http:// or socks5://")

// proxyRefusal is a proxy's answer to CONNECT, other than success.
type proxyRefusal struct{ answer }

func (r proxyRefusal) Error() string { return "HTTP " + statusText(r.status) + r.saying() }

func (p *probe) resolve(ctx context.Context) (err error) {
	// A tcp-peer ignores the proxy variables.
	if p.target.UsesWebSocket() {
		p.proxy, err = p.options.proxyFor(&url.URL{Scheme: p.target.httpScheme(), Host: p.target.dialAddress()})
	}
	if host, isName := p.dialHost(); err == nil && p.proxy == nil && isName {
		p.addresses, err = p.options.resolver.LookupNetIP(ctx, "ip", host)
	}
	return err
}

func (p *probe) dialHost() (host string, isName bool) {
	host, _, _ = net.SplitHostPort(p.target.dialAddress()) // It was checked when parsed.
	_, err := netip.ParseAddr(host)
	return host, err != nil
}

func (p *probe) dial(ctx context.Context) (net.Conn, error) {
	direct, address := &net.Dialer{Resolver: p.options.resolver}, p.target.dialAddress()
	if p.proxy == nil {
		return direct.DialContext(ctx, "tcp", address)
	}
	if p.proxy.Scheme == "http" {
		conn, err := direct.DialContext(ctx, "tcp", net.JoinHostPort(p.proxy.Hostname(), cmp.Or(p.proxy.Port(), "80")))
		if err != nil {
			return nil, err
		}
		return p.tunnel(ctx, conn)
	}
	if p.proxy.Scheme != "socks5" {
		return nil, errProxyScheme
	}
	dialer, err := socks.FromURL(p.proxy, direct)
	if err != nil {
		return nil, err
	}
	return dialer.(socks.ContextDialer).DialContext(ctx, "tcp", address)
}

// tunnel asks an HTTP proxy for a connection to the target.
func (p *probe) tunnel(ctx context.Context, conn net.Conn) (net.Conn, error) {
	address := p.target.dialAddress()
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if password, ok := p.proxy.User.Password(); ok {
		secret := base64.StdEncoding.EncodeToString([]byte(p.proxy.User.Username() + ":" + password))
		request.Header.Set("Proxy-Authorization", "Basic "+secret)
	}
	err := on(conn, func() error {
		if err := request.Write(conn); err != nil {
			return err
		}
		// The client speaks first in the tunnel, so the buffer takes none of it.
		response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxProxyAnswer)), request) //nolint:bodyclose // The body is the tunnel.
		if err == nil && response.StatusCode != http.StatusOK {
			refusal := proxyRefusal{answer{status: response.StatusCode}}
			if response.ContentLength > 0 { // A body of no stated length might never end.
				refusal.explanation = explanation(response)
			}
			return refusal
		}
		return err
	})(ctx)
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// needsIdentity reports whether the diagnosis depends on what the ingress is.
// Asking costs a line in its log, so a clear case does not.
func (p *probe) needsIdentity() bool {
	if p.stopped == stageHello {
		_, answered := p.notTLS()
		// The site end of a tunnel sends this alert too, for causes of its own.
		return !answered && (!p.alerted() || p.alerted(tlsutil.AlertInternalError) && p.isOnThisMachine())
	}
	return p.chain != nil && (p.timedOut() || p.certRequest == nil && !p.certificateIsHops())
}

func (p *probe) isOnThisMachine() bool {
	address, ok := p.connected.(*net.TCPAddr)
	return ok && address.IP.IsLoopback()
}

// identify sends plain HTTP to the TLS port, which a gateway and the site end
// of a tunnel each answer with a hint that bears its name.
func (p *probe) identify(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, identityTimeout)
	defer cancel()
	conn, err := p.dial(ctx)
	if err != nil {
		return
	}
	defer conn.Close()
	var hint []byte
	_ = on(conn, func() (err error) { // Whatever came before an error will do.
		if _, err = fmt.Fprintf(conn, "GET / HTTP/1.0\r\nUser-Agent: doctor\r\n\r\n"); err == nil {
			hint, err = io.ReadAll(io.LimitReader(conn, maxProxyAnswer))
		}
		return err
	})(ctx)
	a := readAnswer(hint)
	p.siteEnd = strings.HasPrefix(a.explanation, siteEndPrefix)
	p.meshgate = p.siteEnd || a.status == http.StatusBadRequest && strings.Contains(a.explanation, "meshgate")
}
