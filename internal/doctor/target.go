package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/meshgate/meshgate/internal/logging"
	"github.com/meshgate/meshgate/proxy"
)

// Target is a mesh ingress, and the node that dials it.
type Target struct {
	// URL has the scheme wss or ws for a ws-peer, and tls or tcp for a tcp-peer.
	URL *url.URL
	// Address, if set, is dialled in place of the URL's host and port.
	Address string
	// Header holds a ws-peer's extra header.
	Header http.Header
	Credentials

	// allowedPeers, unless nil, lists the only hops that the node accepts.
	allowedPeers []string
	// cost is that of the link, or zero for the default.
	cost float64
}

// Credentials are a node's TLS settings. The files are read by the probe, so
// that a bad one is a finding.
type Credentials struct {
	CA, Cert, Key string

	// fromConfig means that a setting which is absent here is absent for the
	// node too, rather than merely not given to the doctor.
	fromConfig bool
	// name is that of the tls-client.
	name string
	// nodeID, if set, must be in the certificate.
	nodeID                               string
	skipNodeID, skipVerify, requireTLS13 bool
	// pins holds the fingerprints of which the hop's certificate must have one.
	pins [][]byte
}

var (
	schemeAliases = map[string]string{"https": "wss", "http": "ws"}
	defaultPorts  = map[string]string{"wss": "443", "ws": "80", "tls": "27199", "tcp": "27199"}
	interfaceName = regexp.MustCompile(`^[\w.-]+$`)
)

// ParseURL reads the address of an ingress. A bare host means wss://.
func ParseURL(text string) (*url.URL, error) {
	text = strings.TrimSpace(text)
	if ip, err := netip.ParseAddr(text); err == nil && ip.Is6() {
		text = "[" + text + "]"
	}
	if !strings.Contains(text, "://") {
		text = "wss://" + text
	}
	u, err := url.Parse(text)
	if err != nil {
		// The error itself would repeat the URL, with any password.
		return nil, fmt.Errorf("the URL is malformed (%.200s); write it as wss://host:port", logging.Printable(errors.Unwrap(err).Error()))
	}
	if u.User != nil {
		return nil, errors.New("the URL has a user name, which Receptor does not accept; write it as wss://host:port")
	}
	u.Scheme = cmp.Or(schemeAliases[u.Scheme], u.Scheme)
	if defaultPorts[u.Scheme] == "" {
		return nil, fmt.Errorf("the URL's scheme is %.20q, but must be wss, ws, tls or tcp", u.Scheme)
	}
	if u.Host, err = canonicalAuthority(u.Hostname(), u.Port()); err != nil {
		return nil, fmt.Errorf("URL %.300q: %w", text, err)
	}
	u.Fragment = ""
	return u, nil
}

// ParseAddress reads a host:port to dial.
func ParseAddress(text string) (string, error) {
	host, port, err := net.SplitHostPort(strings.TrimSpace(text))
	if err != nil || port == "" {
		return "", fmt.Errorf("%.300q is not HOST:PORT or [IPv6]:PORT", text)
	}
	return canonicalAuthority(host, port)
}

func canonicalAuthority(host, port string) (string, error) {
	if strings.Contains(host, "*") {
		return "", errors.New("the host must be one name, with no wildcard")
	}
	name, err := proxy.ParseHost(host)
	if err != nil {
		return "", err
	}
	if ip, _ := netip.ParseAddr(host); ip.Zone() != "" {
		if !interfaceName.MatchString(ip.Zone()) {
			return "", errors.New("the address's zone is not the name of an interface")
		}
		name = host
	} else if strings.HasSuffix(host, ".") {
		name += "." // The dot turns the resolver's search domains off.
	}
	if port == "" {
		return strings.TrimSuffix(net.JoinHostPort(name, ""), ":"), nil
	}
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return "", errors.New("the port must be a number from 1 to 65535")
	}
	return net.JoinHostPort(name, port), nil
}

func (t Target) String() string {
	if t.Address != "" {
		return t.URL.String() + " at " + t.Address
	}
	return t.URL.String()
}

func (t Target) usesTLS() bool       { return t.URL.Scheme == "wss" || t.URL.Scheme == "tls" }
func (t Target) usesWebSocket() bool { return t.URL.Scheme == "wss" || t.URL.Scheme == "ws" }

// host is the name that the certificate must have, and the SNI unless it is an IP.
func (t Target) host() string { return strings.TrimSuffix(t.URL.Hostname(), ".") }

func (t Target) sendsSNI() bool {
	_, err := netip.ParseAddr(t.host())
	return err != nil
}

func (t Target) urlAddress() string {
	return net.JoinHostPort(t.URL.Hostname(), cmp.Or(t.URL.Port(), defaultPorts[t.URL.Scheme]))
}

func (t Target) dialAddress() string { return cmp.Or(t.Address, t.urlAddress()) }

func (t Target) httpScheme() string {
	if t.usesTLS() {
		return "https"
	}
	return "http"
}
