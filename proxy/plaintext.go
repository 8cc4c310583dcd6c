package proxy

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/meshgate/meshgate/tlsutil"
)

// maxRequestHead leaves room for the headers that load balancers add.
const maxRequestHead = 16 << 10

// receiveRequest routes a connection to a plaintext listener by its Host header.
func (c *connection) receiveRequest(data []byte) {
	if startsProxyHeader(data) == yes {
		c.close(errUntrustedProxyHeader)
		return
	}
	if _, err := c.setup.scanner.Scan(data); !errors.Is(err, tlsutil.ErrNotTLS) {
		c.refuseRequest(http.StatusBadRequest, "this port takes plain WebSocket; use ws://, not wss://")
		return
	}
	head := requestHead(data[:min(len(data), maxRequestHead)])
	switch {
	case head == nil && len(data) >= maxRequestHead:
		text := fmt.Sprintf("the request's headers are larger than %d KiB", maxRequestHead>>10)
		c.refuseRequest(http.StatusRequestHeaderFieldsTooLarge, text)
		return
	case head == nil || startsProxyHeader(data) == tooEarly:
		c.waitForMore()
		return
	}
	request, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(head)))
	if err != nil {
		c.refuseRequest(http.StatusBadRequest, "the request is not valid HTTP")
		return
	}
	client, err := forwardedClient(request.Header, c.peerAddr(), c.setup.trustForwardedFrom)
	if err != nil {
		c.refuseRequest(http.StatusBadRequest, err.Error())
		return
	}

	name := request.Host
	if host, _, err := net.SplitHostPort(name); err == nil {
		name = host
	}
	c.mu.Lock()
	c.peer = client
	if addr, ok := parseIP(name); ok { // As a TLS peer that dials an address sends no name.
		name, c.extras().dialed = "", netip.AddrPortFrom(addr, c.dialedAddr().Port())
	}
	c.mu.Unlock()
	c.dispatch([]byte(name), data)
}

func (c *connection) refuseRequest(status int, text string) {
	c.closeWith(httpResponse(status, text), &CloseError{Reason: ReasonProtocolError, Detail: text})
}

// requestHead returns data up to and including its first empty line, or nil.
func requestHead(data []byte) []byte {
	size := 0
	for line := range bytes.Lines(data) {
		size += len(line)
		if string(line) == "\r\n" || string(line) == "\n" {
			return data[:size]
		}
	}
	return nil
}

// forwardedClient follows the chain of proxies back from source for as long
// as they are trusted. What lies beyond is the client's own text.
//
// A load balancer writes one of the two headers and passes the other on as the
// client wrote it, and we cannot know which. So if both are there, they must agree.
func forwardedClient(header http.Header, source netip.AddrPort, trusted []netip.Prefix) (netip.AddrPort, error) {
	legacy, standard := listItems(header["X-Forwarded-For"]), listItems(header["Forwarded"])
	for i, element := range standard {
		standard[i] = forwardedFor(element)
	}
	client, err := followChain(legacy, source, trusted)
	if err != nil || len(standard) == 0 {
		return client, err
	}
	other, err := followChain(standard, source, trusted)
	if err == nil && len(legacy) > 0 && other.Addr() != client.Addr() {
		err = errors.New("the Forwarded and X-Forwarded-For headers name different clients")
	}
	return other, err
}

func followChain(chain []string, client netip.AddrPort, trusted []netip.Prefix) (netip.AddrPort, error) {
	for _, hop := range slices.Backward(chain) {
		if !within(trusted, client.Addr()) {
			break
		}
		// Without a port of its own, the client keeps the connection's.
		addr, ok := parseIP(hop)
		port := client.Port()
		if !ok {
			withPort, err := netip.ParseAddrPort(hop)
			if err != nil {
				return client, errors.New("a forwarded-for header holds something other than an address")
			}
			addr, port = withPort.Addr(), withPort.Port()
		}
		client = netip.AddrPortFrom(addr.Unmap().WithZone(""), port)
	}
	return client, nil
}

func listItems(lines []string) (items []string) {
	for _, line := range lines {
		for item := range strings.SplitSeq(line, ",") {
			items = append(items, strings.TrimSpace(item))
		}
	}
	return items
}

func forwardedFor(element string) string {
	for parameter := range strings.SplitSeq(element, ";") {
		if key, value, _ := strings.Cut(strings.TrimSpace(parameter), "="); strings.EqualFold(key, "for") {
			return strings.Trim(value, `"`)
		}
	}
	return ""
}
