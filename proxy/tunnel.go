package proxy

import (
	"bytes"
	"cmp"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
)

// CarrierALPN marks a ClientHello as that of the tunnel's TLS carrier.
const CarrierALPN = "meshgate-tunnel/2"

// Origin is what the tunnel knows of a link at one moment.
type Origin struct {
	// ConnInfo has the fields that describe the peer and the way from it, by its newest carrier.
	ConnInfo
	// Local is the address that its site dialled.
	Local netip.AddrPort
	// Backlog counts the bytes that wait in the link, in both directions.
	Backlog int
	// Failure is why the link was given up, or nil.
	Failure error
	// Lost says that it was given up for want of a carrier.
	Lost bool
}

// Link is a resumable link. It reaches the proxy as one end of a TCP connection on
// loopback, so it is pumped, drained and moved in an upgrade like any other socket.
// What that socket cannot say, the proxy asks of Origin, which must not call the proxy.
type Link interface {
	// Key names the link in this process and in those that take over from it.
	Key() string
	Origin() Origin
}

// TunnelEnd is the gateway's end of the tunnel, as the proxy sees it. Its methods do not block.
type TunnelEnd interface {
	// ServeCarrier takes over a socket whose hello, in opening, has [CarrierALPN].
	ServeCarrier(socket net.Conn, opening []byte, peer netip.AddrPort)
	// Sockets counts its carriers and its ends of links.
	Sockets() int
	// Find returns the link with a key, or nil.
	Find(key string) Link
}

// Tunnels is the proxy, as its [TunnelEnd] sees it.
type Tunnels interface {
	// MaxSockets is how many the tunnel may have now.
	MaxSockets() int
	// ServeLink takes over the socket of a link.
	ServeLink(socket *net.TCPConn, source Link)
	// Allows reports whether the route of a link allows it to go on from an address.
	Allows(key string, from netip.Addr) bool
	// CongestionAt returns the choice of congestion control of the listener at an address.
	CongestionAt(local netip.AddrPort) string
	// Refusing reports that a drain is turning new peers away.
	Refusing() bool
}

// carrierALPN is the entry of the TLS carrier in a hello's list of protocols. A
// search for it is enough: no host name can hold it, and a peer that puts it
// elsewhere only meets the tunnel's handshake, as it could have anyway.
var carrierALPN = append([]byte{byte(len(CarrierALPN))}, CarrierALPN...)

// tunnels is the server's [Tunnels].
type tunnels struct {
	server   *Server
	attached atomic.Pointer[TunnelEnd]
	// links holds the connections that are resumable links, by key.
	links sync.Map
	count atomic.Int64
	// carriersOnly says that a drain has kept the listeners open for the sake of those links.
	carriersOnly atomic.Bool
}

// resumable is the part of a connection that is a resumable link. The connection's mu guards it.
type resumable struct {
	key string
	// source is nil after a hand-over, until the tunnel has the link too.
	source Link
	origin Origin
}

// SetTunnelEnd says who takes TLS carriers. With nil, they are routed like any peer.
func (s *Server) SetTunnelEnd(end TunnelEnd) { s.tunnels.attached.Store(&end) }

// end returns nil unless there is a tunnel.
func (t *tunnels) end() TunnelEnd { return *t.attached.Load() }

func (t *tunnels) MaxSockets() int {
	admitted, _ := t.server.gate.Usage()
	return t.server.descriptors.Tunnel(admitted)
}

func (t *tunnels) Refusing() bool { return t.server.refusing.Load() }

func (t *tunnels) CongestionAt(local netip.AddrPort) string {
	return t.server.congestion.Load().at(local)
}

func (t *tunnels) Allows(key string, from netip.Addr) bool {
	found, _ := t.links.Load(key)
	c, known := found.(*connection)
	if !known {
		return true // It has ended here, and only its last bytes are left to deliver.
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// A link that stays where it is drains like any other, if its address is no longer allowed.
	return c.route == nil || from == c.peer.Addr() || c.route.allows(from)
}

func (t *tunnels) ServeLink(socket *net.TCPConn, source Link) {
	acceptor := linkAcceptor{t.server, source}
	if t.server.tuned == nil {
		t.server.portable.Serve(socket, acceptor.Accepted)
	} else if err := t.server.tuned.Serve(socket, acceptor); err != nil {
		acceptor.AcceptFailed(err)
	}
}

type linkAcceptor struct {
	server *Server
	source Link
}

func (a linkAcceptor) Accepted(pair pump.Pair, _ netip.AddrPort) pump.Owner {
	origin := a.source.Origin()
	c := a.server.newConnection(pair, a.server.lastID.Add(1), origin.Peer, time.Now())
	c.extras().dialed = origin.Local
	c.becomeLink(&resumable{a.source.Key(), a.source, origin})
	c.begin()
	return c
}

func (a linkAcceptor) AcceptFailed(err error) {
	a.server.record.Warn("cannot take a tunnelled connection", string(ReasonOverLimit), slog.String("error", err.Error()))
}

// becomeLink comes before the connection is registered.
func (c *connection) becomeLink(link *resumable) {
	c.extras().link = link
	c.server.tunnels.links.Store(link.key, c)
	c.server.tunnels.count.Add(1)
}

// forgetLink needs mu.
func (c *connection) forgetLink() {
	if c.extra != nil && c.extra.link != nil {
		c.server.tunnels.links.CompareAndDelete(c.extra.link.key, c)
		c.server.tunnels.count.Add(-1)
	}
}

// origin returns where a resumable link now comes from, and nil for any other connection. It needs mu.
func (c *connection) origin() *Origin {
	if c.extra == nil || c.extra.link == nil {
		return nil
	}
	link := c.extra.link
	if end := c.server.tunnels.end(); link.source == nil && end != nil {
		link.source = end.Find(link.key)
	}
	if link.source != nil {
		link.origin = link.source.Origin()
	}
	return &link.origin
}

// describeLink adds what only the tunnel knows. It needs mu.
func (c *connection) describeLink(info *ConnInfo) {
	if origin := c.origin(); origin != nil {
		info.Peer, info.Transport, info.Site = cmp.Or(origin.Peer, info.Peer), origin.Transport, origin.Site
		info.Resumable, info.Resumes, info.Waiting = true, origin.Resumes, origin.Waiting
		info.RTT, info.Loss, info.CertificateExpires = origin.RTT, origin.Loss, origin.CertificateExpires
		info.CongestionControl, info.SiteHasNoID = origin.CongestionControl, origin.SiteHasNoID
	}
}

// linkFailure returns why the tunnel gave a link up, which its socket shows only as a reset.
func (c *connection) linkFailure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return cmp.Or(c.origin(), &Origin{}).Failure
}

// takeCarrier gives the tunnel a socket whose hello asks for it, and reports whether it did.
func (c *connection) takeCarrier(hello []byte) bool {
	end := c.server.tunnels.end()
	if end == nil || !bytes.Contains(hello, carrierALPN) || c.info().Site != "" {
		return false
	}
	opening, peer := bytes.Clone(hello), c.peerAddr()
	socket, err := c.pair.Detach()
	if err != nil {
		c.finish(overLimit(err))
		return true
	}
	c.release() // The tunnel keeps its own record, and each of its links is a connection.
	end.ServeCarrier(socket, opening, peer)
	return true
}
