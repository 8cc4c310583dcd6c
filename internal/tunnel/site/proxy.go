package site

import (
	"bufio"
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
)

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
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	parsed, err := url.Parse(strings.TrimSpace(text))
	if err != nil || parsed.Hostname() == "" || proxyPorts[parsed.Scheme] == "" { // The text may hold a password, so it is not quoted.
		return nil, errors.New(name + ": write it as http://[USER:PASSWORD@]HOST:PORT, or with https:// or socks5://, and percent-encode any special characters")
	}
	parsed.Host = net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), proxyPorts[parsed.Scheme]))
	return parsed, nil
}

// dialFunc is a [socks.ContextDialer].
type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

func (f dialFunc) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return f(ctx, network, address)
}

func (f dialFunc) Dial(network, address string) (net.Conn, error) {
	return f(context.Background(), network, address)
}

// dialThrough has a proxy connect to target, which the proxy looks up.
func dialThrough(ctx context.Context, proxy *url.URL, target string, dial dialFunc) (net.Conn, error) {
	socket, err := dial(ctx, "tcp", proxy.Host)
	if err != nil {
		return nil, fmt.Errorf("the proxy %s: %w", proxy.Host, err)
	}
	unwatch := context.AfterFunc(ctx, func() { socket.Close() })
	conn := socket
	switch proxy.Scheme {
	case "https":
		conn = tls.Client(socket, &tls.Config{ServerName: proxy.Hostname(), MinVersion: tls.VersionTLS12})
		fallthrough
	case "http":
		err = connect(conn, proxy.User, target)
	default:
		err = connectSOCKS(socket, proxy, target)
	}
	if !unwatch() {
		err = errors.New("it did not answer")
	}
	if err != nil {
		socket.Close()
		// Not wrapped: a fault in the proxy's certificate would pass for one in the gateway's.
		return nil, fmt.Errorf("the proxy %s: %s", proxy.Host, err.Error())
	}
	return conn, nil
}

func connectSOCKS(conn net.Conn, proxy *url.URL, target string) error {
	// The library's own connection would hide half-closes, so it only talks on ours.
	dialer, err := socks.FromURL(proxy, dialFunc(func(context.Context, string, string) (net.Conn, error) { return conn, nil }))
	if err == nil {
		_, err = dialer.Dial("tcp", target)
	}
	switch { // The library tells these apart only in words.
	case err == nil:
	case proxy.User == nil && strings.HasSuffix(err.Error(), "no acceptable authentication methods"):
		return errors.New("it wants credentials; put USER:PASSWORD@ before its host")
	case strings.HasSuffix(err.Error(), "authentication failed"):
		return errors.New("it refused the credentials")
	}
	return err
}

func connect(conn net.Conn, user *url.Userinfo, target string) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{"User-Agent": {"meshgate"}}}
	if user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	// The gateway never speaks first, so nothing can follow the answer into the buffer.
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxRequestHead)), request) //nolint:bodyclose // Its body is the connection.
	switch {
	case err != nil:
		return err
	case response.StatusCode == http.StatusProxyAuthRequired && user == nil:
		return errors.New("it wants credentials (407); put USER:PASSWORD@ before its host")
	case response.StatusCode == http.StatusProxyAuthRequired:
		return errors.New("it refused the credentials (407)")
	case response.StatusCode/100 != 2:
		return fmt.Errorf("it answered CONNECT %s with %.100q", target, response.Status)
	}
	return nil
}
