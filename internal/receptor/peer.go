package receptor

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

// Peer is an address that a node dials, and how it does so.
type Peer struct {
	// URL has the scheme wss or ws for a ws-peer, and tls or tcp for a tcp-peer.
	URL *url.URL
	// Header holds a ws-peer's extra header.
	Header http.Header
	Credentials

	// AllowedPeers, unless nil, lists the only hops that the node accepts.
	AllowedPeers []string
	// Cost is that of the link, or zero for the default.
	Cost float64
}

// Credentials are a node's TLS settings. CA, Cert and Key name files that have not been read yet.
type Credentials struct {
	CA, Cert, Key string

	// FromConfig means that a setting which is absent here is absent for the
	// node too, rather than merely not given on the command line.
	FromConfig bool
	// name is that of the tls-client.
	name string
	// NodeID, if set, must be in the certificate.
	NodeID                           string
	SkipNodeID, SkipVerify, MinTLS13 bool
	// defaultTLS means that MinTLS13 was left to the release.
	defaultTLS bool
	// Pins holds the fingerprints of which the hop's certificate must have one.
	Pins [][]byte
}

// RequiresTLS13 reports whether a release of Receptor would refuse TLS 1.2.
func (c Credentials) RequiresTLS13(release Release) bool {
	return c.MinTLS13 || c.defaultTLS && release.atLeast(Release{1, 6})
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

// UsesTLS reports whether the peer is dialled with TLS.
func (p Peer) UsesTLS() bool { return p.URL.Scheme == "wss" || p.URL.Scheme == "tls" }

// UsesWebSocket reports whether this is a ws-peer.
func (p Peer) UsesWebSocket() bool { return p.URL.Scheme == "wss" || p.URL.Scheme == "ws" }

// Host is the name that the certificate must have, and the SNI unless it is an IP.
func (p Peer) Host() string { return strings.TrimSuffix(p.URL.Hostname(), ".") }

// SendsSNI is false for a peer that is dialled by IP.
func (p Peer) SendsSNI() bool {
	_, err := netip.ParseAddr(p.Host())
	return err != nil
}

// HostPort is the URL's host, with its port or else its scheme's.
func (p Peer) HostPort() string {
	return net.JoinHostPort(p.URL.Hostname(), cmp.Or(p.URL.Port(), defaultPorts[p.URL.Scheme]))
}

// QuoteNames quotes the first few of some names, for a message.
func QuoteNames(names []string) string {
	const most = 6
	var quoted []string
	for _, name := range names[:min(most, len(names))] {
		quoted = append(quoted, fmt.Sprintf("%.253q", name))
	}
	if len(names) > most {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(names)-most))
	}
	return strings.Join(quoted, ", ")
}
