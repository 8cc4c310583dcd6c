package site

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"
	socks "golang.org/x/net/proxy"

	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

// maxProxyAnswer bounds a proxy's answer to CONNECT.
const maxProxyAnswer = 64 << 10

var errProxyForm = errors.New("write it as http://[USER:PASSWORD@]HOST:PORT, or with https:// or socks5://, " +
	"and percent-encode any special characters")

var proxyPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

// proxyFor returns the proxy for a gateway: that of --proxy, or else of HTTPS_PROXY unless NO_PROXY excepts it.
func proxyFor(flag string, g *target) (*url.URL, error) {
	name, environment := "--proxy", httpproxy.FromEnvironment()
	text := flag
	switch {
	case flag == "none" || flag == "" && environment.HTTPSProxy == "":
		return nil, nil
	case flag == "":
		// A stand-in for the address, since the library would pass over one that it cannot parse.
		name, text, environment.HTTPSProxy = "HTTPS_PROXY", environment.HTTPSProxy, "proxy"
		if used, _ := environment.ProxyFunc()(&url.URL{Scheme: "https", Host: g.String()}); used == nil {
			return nil, nil
		}
	}
	parsed, err := ParseProxy(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return parsed, nil
}

// ParseProxy returns a proxy's URL, with its scheme and port filled in.
// The text may hold a password, so no error quotes it.
func ParseProxy(text string) (*url.URL, error) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Hostname() == "" || proxyPorts[parsed.Scheme] == "" {
		return nil, errProxyForm
	}
	// A bare /, ? or # in a password ends the host early, and what came before it would be shown as the host.
	if strings.Contains(parsed.Path+parsed.RawQuery+parsed.Fragment, "@") {
		return nil, errProxyForm
	}
	parsed.Host = net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), proxyPorts[parsed.Scheme]))
	return parsed, nil
}

// DialFunc makes the connection to a proxy.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// DialThrough has a proxy from [ParseProxy] connect to target, which the proxy looks up.
func DialThrough(ctx context.Context, proxy *url.URL, target string, dial DialFunc) (net.Conn, error) {
	socket, err := dial(ctx, "tcp", proxy.Host)
	if err != nil {
		return nil, fmt.Errorf("the proxy %s: %w", proxy.Host, err)
	}
	unwatch := context.AfterFunc(ctx, func() { socket.Close() })
	conn := socket
	switch proxy.Scheme {
	case "https":
		config := &tls.Config{ServerName: proxy.Hostname(), MinVersion: tls.VersionTLS12, CurvePreferences: carrier.SmallHello}
		conn = tls.Client(socket, config)
		fallthrough
	case "http":
		err = connect(conn, proxy.User, target)
	default:
		err = connectSOCKS(socket, proxy, target)
	}
	if !unwatch() {
		err = errors.New("it did not answer")
	}
	if err == nil {
		return conn, nil
	}
	socket.Close()
	if !errors.As(err, new(*ProxyRefusal)) {
		err = errors.New(err.Error()) // A fault in the proxy's certificate would pass for one in the gateway's.
	}
	return nil, fmt.Errorf("the proxy %s: %w", proxy.Host, err)
}

// socksTalk is a connection that the SOCKS library may talk on. It keeps the
// proxy's replies, since the library's errors differ only in their words.
type socksTalk struct {
	net.Conn
	replies []byte
}

func (c *socksTalk) Dial(string, string) (net.Conn, error) { return c, nil }

func (c *socksTalk) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.replies = append(c.replies, p[:n]...)
	return n, err
}

func connectSOCKS(conn net.Conn, proxy *url.URL, target string) error {
	const version, byPassword, noMethod = 5, 2, 0xff
	talk := &socksTalk{Conn: conn}
	dialer, err := socks.FromURL(proxy, talk)
	if err == nil {
		_, err = dialer.Dial("tcp", target) // The connection that it returns would hide half-closes.
	}
	// The first two bytes choose a method, and the next two judge a password.
	switch {
	case proxy.User == nil && bytes.Equal(talk.replies, []byte{version, noMethod}):
		return errors.New("it wants credentials; put USER:PASSWORD@ before its host")
	case len(talk.replies) == 4 && talk.replies[1] == byPassword && talk.replies[3] != 0:
		return errors.New("it refused the credentials")
	default:
		return err
	}
}

// ProxyRefusal is a proxy's answer to CONNECT, other than success.
type ProxyRefusal struct {
	Status      int
	ContentType string
	Body        []byte
	reason      string
}

func (r *ProxyRefusal) Error() string { return r.reason }

func connect(conn net.Conn, user *url.Userinfo, target string) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{}}
	request.Header.Set("User-Agent", "meshgate")
	if user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	// The gateway never speaks first, so nothing can follow the answer into the buffer.
	reader := bufio.NewReader(io.LimitReader(conn, maxProxyAnswer))
	response, err := http.ReadResponse(reader, request) //nolint:bodyclose // Its body is the connection.
	if err != nil || response.StatusCode/100 == 2 {
		return err
	}
	refusal := &ProxyRefusal{Status: response.StatusCode, ContentType: response.Header.Get("Content-Type")}
	if response.ContentLength > 0 { // A body of no stated length might never end.
		refusal.Body, _ = io.ReadAll(response.Body) // What there is of it will do.
	}
	switch {
	case response.StatusCode != http.StatusProxyAuthRequired:
		refusal.reason = fmt.Sprintf("it answered CONNECT %s with %.100q", target, response.Status)
	case user == nil:
		refusal.reason = "it wants credentials (407); put USER:PASSWORD@ before its host"
	default:
		refusal.reason = "it refused the credentials (407)"
	}
	return refusal
}
