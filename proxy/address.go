package proxy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

const (
	anyHost        = "*"
	wildcardPrefix = "*."
	receptorPort   = "27199"
	maxNameLength  = 253
	maxLabelLength = 63
)

// Underscores are not legal in host names, but container networks use them.
var internationalNames = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.BidiRule())

// ParseHost returns the canonical form of a route's host: lower case, in
// punycode, and without a trailing dot or brackets. Two routes conflict when
// their canonical hosts are equal.
func ParseHost(host string) (string, error) {
	if host == anyHost {
		return host, nil
	}
	if addr, ok := parseIP(host); ok {
		return addr.WithZone("").String(), nil
	}
	suffix, wildcard := strings.CutPrefix(host, wildcardPrefix)
	name, err := canonicalName(suffix)
	if err != nil {
		return "", fmt.Errorf("host %.300q: %w", host, err)
	}
	if wildcard {
		return wildcardPrefix + name, nil
	}
	return name, nil
}

// ParseBackend returns the canonical host:port of a backend that is written
// as host, host:port or [v6]:port. The port defaults to 27199.
func ParseBackend(backend string) (string, error) {
	if addr, ok := parseIP(backend); ok {
		return net.JoinHostPort(addr.String(), receptorPort), nil
	}
	host, port := backend, receptorPort
	if strings.Contains(backend, ":") {
		var err error
		host, port, err = net.SplitHostPort(backend)
		if err != nil {
			return "", fmt.Errorf("backend %.300q: write it as host, host:port or [v6]:port", backend)
		}
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return "", fmt.Errorf("backend %.300q: the port must be a number from 1 to 65535", backend)
	}
	port = strconv.FormatUint(number, 10)
	if addr, ok := parseIP(host); ok {
		return net.JoinHostPort(addr.String(), port), nil
	}
	name, err := canonicalName(host)
	if err != nil {
		return "", fmt.Errorf("backend %.300q: %w", backend, err)
	}
	if strings.HasSuffix(host, ".") {
		name += "." // The dot keeps the resolver from trying its search domains.
	}
	return name + ":" + port, nil
}

func parseIP(text string) (netip.Addr, bool) {
	if len(text) > 2 && text[0] == '[' && text[len(text)-1] == ']' {
		text = text[1 : len(text)-1]
	}
	addr, err := netip.ParseAddr(text)
	return addr.Unmap(), err == nil
}

func canonicalName(name string) (string, error) {
	if strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		if !utf8.ValidString(name) || len(name) > 4*maxNameLength {
			return "", errors.New("it is not a valid international name")
		}
		var err error
		name, err = internationalNames.ToASCII(name)
		if err != nil {
			return "", errors.New("it is not a valid international name")
		}
	}
	name = strings.ToLower(strings.TrimSuffix(name, "."))
	if name == "" {
		return "", errors.New("the name is empty")
	}
	if len(name) > maxNameLength {
		return "", fmt.Errorf("the name is longer than %d characters", maxNameLength)
	}
	for label := range strings.SplitSeq(name, ".") {
		if err := checkLabel(label); err != nil {
			return "", err
		}
	}
	if strings.Trim(name, "0123456789.") == "" {
		return "", errors.New("it is neither a name nor a valid IP address")
	}
	return name, nil
}

func checkLabel(label string) error {
	if label == "" || len(label) > maxLabelLength {
		return fmt.Errorf("each part between dots must have 1 to %d characters", maxLabelLength)
	}
	for _, r := range label {
		switch {
		case 'a' <= r && r <= 'z', '0' <= r && r <= '9', r == '-', r == '_':
		case r == '*':
			return errors.New(`"*" can only stand alone or lead a route's host, as in *.example.com`)
		default:
			return fmt.Errorf("a name cannot contain %q", r)
		}
	}
	return nil
}
