package proxy

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/pires/go-proxyproto"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/tlsutil"
)

const (
	proxyV1Signature = "PROXY "
	proxyV2Signature = "\r\n\r\n\x00\r\nQUIT\n"
	maxProxyV1Size   = 107
	proxyV2FixedSize = 16
	// maxProxyV2Body has ample room for the TLVs that load balancers add.
	maxProxyV2Body = 4096
)

var errUntrustedProxyHeader = because(ReasonBadProxyHeader,
	"the source sent a PROXY header, but is not in the listener's accept_proxy_from")

func startsProxyHeader(data []byte) guess {
	return startsWithAny(data, proxyV1Signature, proxyV2Signature)
}

func (c *connection) receiveProxyHeader(data []byte) {
	header, err := parseProxyHeader(data)
	if errors.Is(err, tlsutil.ErrIncomplete) {
		return
	}
	if err != nil {
		c.close(&CloseError{Reason: ReasonBadProxyHeader, Detail: err.Error()})
		return
	}
	if header.source.IsValid() {
		c.mu.Lock()
		c.peer, c.extras().dialed = header.source, header.destination
		c.mu.Unlock()
	}
	c.setup.awaitsProxyHeader, c.setup.received = false, 0
	if rest := c.pair.Discard(header.size); len(rest) > 0 {
		c.Received(rest)
	}
}

// proxyHeader has no addresses when the sender speaks for itself, as a health check does.
type proxyHeader struct {
	size                int
	source, destination netip.AddrPort
}

func parseProxyHeader(data []byte) (proxyHeader, error) {
	size, err := proxyHeaderSize(data)
	if err != nil {
		return proxyHeader{}, err
	}
	parsed, err := proxyproto.Read(bufio.NewReaderSize(bytes.NewReader(data[:size]), size))
	if err != nil {
		return proxyHeader{}, fmt.Errorf("the PROXY header is malformed: %w", err)
	}
	if parsed.Command.IsLocal() || parsed.TransportProtocol.IsUnspec() {
		return proxyHeader{size: size}, nil
	}
	source, destination, ok := parsed.TCPAddrs()
	if !ok {
		return proxyHeader{}, errors.New("the PROXY header does not describe a TCP connection")
	}
	return proxyHeader{size, pump.AddrPort(source), pump.AddrPort(destination)}, nil
}

// proxyHeaderSize finds the header's end, so that the library sees all of it
// and nothing of what follows.
func proxyHeaderSize(data []byte) (int, error) {
	switch start := startsProxyHeader(data); {
	case start == no:
		return 0, errors.New("the source is in the listener's accept_proxy_from, but sent no PROXY header")
	case start == tooEarly:
		return 0, tlsutil.ErrIncomplete
	case data[0] == proxyV1Signature[0]:
		if end := bytes.IndexByte(data[:min(len(data), maxProxyV1Size)], '\n'); end >= 0 {
			return end + 1, nil
		}
		if len(data) >= maxProxyV1Size {
			return 0, fmt.Errorf("the PROXY header is longer than %d bytes", maxProxyV1Size)
		}
	case len(data) >= proxyV2FixedSize:
		body := int(binary.BigEndian.Uint16(data[proxyV2FixedSize-2:]))
		if body > maxProxyV2Body {
			return 0, fmt.Errorf("the PROXY header's body is longer than %d bytes", maxProxyV2Body)
		}
		if len(data) >= proxyV2FixedSize+body {
			return proxyV2FixedSize + body, nil
		}
	}
	return 0, tlsutil.ErrIncomplete
}

// proxyPrefix returns the header that the route's backends expect, if any.
func (c *connection) proxyPrefix() ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.route.SendProxy == 0 {
		return nil, nil
	}
	return formatProxyHeader(c.route.SendProxy, c.peer, c.dialedAddr())
}

func formatProxyHeader(version int, source, destination netip.AddrPort) ([]byte, error) {
	// Both must be of one family, and the source is the one that matters.
	if source.Addr().Is4() != destination.Addr().Is4() || !destination.IsValid() {
		unspecified := netip.IPv6Unspecified()
		if source.Addr().Is4() {
			unspecified = netip.IPv4Unspecified()
		}
		destination = netip.AddrPortFrom(unspecified, destination.Port())
	}
	return proxyproto.HeaderProxyFromAddrs(byte(version), net.TCPAddrFromAddrPort(source), net.TCPAddrFromAddrPort(destination)).Format()
}
