// Package tunnelapi is what the proxy and the tunnel's gateway know of each
// other. It keeps that out of the proxy's public API.
//
// A resumable link reaches the proxy as one end of a TCP connection on loopback.
// To the proxy it is then a socket like any other, so it is pumped, drained and
// moved in an upgrade by the same code. What that socket cannot say, such as who
// the peer is, the proxy asks of the link's [Source].
package tunnelapi

import (
	"net"
	"net/netip"
	"time"
)

// ALPN marks a ClientHello as that of the tunnel's TLS carrier.
const ALPN = "meshgate-tunnel/2"

// Origin says where a link comes from at one moment.
type Origin struct {
	// Peer and Local are the addresses of its newest tunnel.
	Peer, Local     netip.AddrPort
	Transport, Site string
	Resumes         uint64
	RoundTrip       time.Duration
	// Loss is the share of packets lost in the worse direction.
	Loss float64
	// CertificateExpires is of the site's certificate, or zero while the link has no tunnel.
	CertificateExpires time.Time
	// Waiting is how long it has been without a tunnel that answers.
	Waiting time.Duration
	// Backlog counts the bytes that wait in the link, in both directions.
	Backlog int
	// Failure is why the link was given up, or nil.
	Failure error
	// Lost says that it was given up for want of a carrier.
	Lost bool
}

// Source is one link. Origin must not call the proxy.
type Source interface {
	// Key names the link in this process and in those that take over from it.
	Key() string
	Origin() Origin
}

// Gateway is the tunnel's gateway, as the proxy sees it. Its methods do not block.
type Gateway interface {
	// ServeCarrier takes over a socket whose hello, in opening, has [ALPN].
	ServeCarrier(socket net.Conn, opening []byte, peer netip.AddrPort)
	// Sockets counts its carriers and its ends of links.
	Sockets() int
	// Find returns the link with a key, or nil.
	Find(key string) Source
}

// Proxy is the proxy, as the tunnel's gateway sees it.
type Proxy interface {
	// SetGateway says who takes TLS carriers. With nil, they are routed like any peer.
	SetGateway(Gateway)
	// MaxSockets is how many the gateway may have now.
	MaxSockets() int
	// ServeLink takes over the socket of a link.
	ServeLink(socket *net.TCPConn, source Source)
	// Allows reports whether the route of a link allows it to go on from an address.
	Allows(key string, from netip.Addr) bool
	// Refusing reports that a drain is turning new peers away.
	Refusing() bool
}
