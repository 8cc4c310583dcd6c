package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/meshgate/meshgate/proxy"
)

// The backend protocols of a relay.
const (
	protocolWSS = "wss"
	protocolWS  = "ws"
	protocolTLS = "tls"
	protocolTCP = "tcp"
)

// schemeProtocols lists the protocols that a pasted URL can stand for.
var schemeProtocols = map[string][]string{
	"wss": {protocolWSS}, "https": {protocolWSS},
	"ws": {protocolWS}, "http": {protocolWS},
	"tls": {protocolTLS}, "tcp": {protocolTCP, protocolTLS},
}

// cutURL takes the scheme and a final slash off a pasted URL.
func cutURL(text string) (scheme, authority string, err error) {
	scheme, rest, isURL := strings.Cut(text, "://")
	if !isURL {
		return "", text, nil
	}
	scheme = strings.ToLower(scheme)
	if schemeProtocols[scheme] == nil {
		return "", "", fmt.Errorf("the scheme %s is not one that Receptor speaks; write the host alone", quote(scheme))
	}
	authority = strings.TrimSuffix(rest, "/")
	if strings.Contains(authority, "@") {
		return "", "", errors.New("the URL has a user name; write the host alone")
	}
	if strings.ContainsAny(authority, "/?#") {
		return "", "", fmt.Errorf("%s has a path, but routing is by host alone; remove the path", quote(text))
	}
	return scheme, authority, nil
}

// parseRouteHost also takes the address as it stands in a peer's config. The
// port is dropped, since a ClientHello names none.
func parseRouteHost(text string) (string, error) {
	_, host, err := cutURL(text)
	if err != nil {
		return "", err
	}
	if name, port, err := net.SplitHostPort(host); err == nil {
		if _, err := parsePort(port); err != nil {
			return "", fmt.Errorf("host %s: %w", quote(text), err)
		}
		host = name
	}
	return proxy.ParseHost(host)
}

// parseBackend returns a backend's host:port. A URL must agree with protocol,
// which is the relay's, or empty for passthrough.
func parseBackend(text, protocol string) (string, error) {
	scheme, backend, err := cutURL(text)
	if err != nil {
		return "", err
	}
	if scheme == "" {
		return proxy.ParseBackend(backend)
	}
	if _, _, err := net.SplitHostPort(backend); err != nil {
		return "", fmt.Errorf("backend %s: add the port, which could be the scheme's or Receptor's 27199", quote(text))
	}
	switch meant := schemeProtocols[scheme]; {
	case protocol == "" && meant[0] == protocolWS:
		return "", fmt.Errorf("backend %s does not speak TLS, which passthrough needs; use a relay with backend_protocol: ws", quote(text))
	case protocol != "" && !slices.Contains(meant, protocol):
		return "", fmt.Errorf("backend %s disagrees with the relay's backend_protocol, which is %s", quote(text), protocol)
	}
	return proxy.ParseBackend(backend)
}

// parseListenAddress returns the canonical host:port of a socket to bind.
func parseListenAddress(text string) (string, error) {
	_, address, err := cutURL(strings.TrimSpace(text))
	if err != nil {
		return "", err
	}
	if _, err := strconv.Atoi(address); err == nil {
		address = ":" + address
	}
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return "", fmt.Errorf("address %s: write it as :port, host:port or [v6]:port", quote(text))
	}
	port, err := parsePort(portText)
	if err != nil {
		return "", fmt.Errorf("address %s: %w", quote(text), err)
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		return netip.AddrPortFrom(addr, port).String(), nil
	}
	if host == "" || host == "*" {
		return fmt.Sprintf(":%d", port), nil
	}
	if host, err = parseServerName(host); err != nil {
		return "", err
	}
	return net.JoinHostPort(host, strconv.Itoa(int(port))), nil
}

// parseNewListenAddress also refuses an address that could never be bound
// beside the others.
func parseNewListenAddress(text string, others []proxy.Listener) (string, error) {
	address, err := parseListenAddress(text)
	if err == nil {
		err = checkFree(address, others)
	}
	return address, err
}

func checkFree(address string, listeners []proxy.Listener) error {
	host, port, _ := net.SplitHostPort(address)
	for _, other := range listeners {
		switch otherHost, otherPort, _ := net.SplitHostPort(other.Address); {
		case port != otherPort || port == "0":
		case host != otherHost && isEveryAddress(host) && isEveryAddress(otherHost):
			return fmt.Errorf("%s is taken by the listener on %s, which serves both IPv4 and IPv6", address, other.Address)
		case host == otherHost || isEveryAddress(host) || isEveryAddress(otherHost):
			return fmt.Errorf("%s is taken by the listener on %s", address, other.Address)
		}
	}
	return nil
}

// isEveryAddress holds for 0.0.0.0 too, which Go binds in both families.
func isEveryAddress(host string) bool { return host == "" || host == "0.0.0.0" || host == "::" }

// parseServerName reads the name of one machine, so not a wildcard.
func parseServerName(text string) (string, error) {
	if strings.Contains(text, "*") {
		return "", fmt.Errorf("%s must name one host, without a wildcard", quote(text))
	}
	return parseRouteHost(text)
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0, errors.New("the port must be a number up to 65535")
	}
	return uint16(port), nil
}

// ParseNetwork reads a CIDR network or a single address. Host bits are kept.
func ParseNetwork(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(strings.Trim(text, "[]")); addrErr == nil && addr.Zone() == "" {
		prefix, err = addr.Prefix(addr.BitLen())
	}
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%s is neither an IP address nor a network such as 10.0.0.0/8", quote(text))
	}
	// Peers' addresses are compared unmapped, so ::ffff:a.b.c.d would match none.
	if extraBits := 128 - 32; prefix.Addr().Is4In6() && prefix.Bits() >= extraBits {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-extraBits)
	}
	return prefix, nil
}
