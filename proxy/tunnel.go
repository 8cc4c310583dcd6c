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
	"github.com/meshgate/meshgate/internal/tunnelapi"
)

// carrierALPN is the entry of the TLS carrier in a hello's list of protocols. A
// search for it is enough: no host name can hold it, and a peer that puts it
// elsewhere only meets the tunnel's handshake, as it could have anyway.
var carrierALPN = append([]byte{byte(len(tunnelapi.ALPN))}, tunnelapi.ALPN...)

// tunnels is the server's [tunnelapi.Proxy].
type tunnels struct {
	server  *Server
	gateway atomic.Pointer[tunnelapi.Gateway]
	// links holds the connections that are resumable links, by key.
	links sync.Map
	count atomic.Int64
	// carriersOnly says that a drain has kept the listeners open for the sake of those links.
	carriersOnly atomic.Bool
}

// resumable is the part of a connection that is a resumable link. The connection's mu guards it.
type resumable struct {
	key string
	// source is nil after a hand-off, until the gateway has the link too.
	source tunnelapi.Source
	origin tunnelapi.Origin
}

func (t *tunnels) SetGateway(gateway tunnelapi.Gateway) {
	if gateway == nil {
		t.gateway.Store(nil)
	} else {
		t.gateway.Store(&gateway)
	}
}

func (t *tunnels) MaxSockets() int {
	admitted, _ := t.server.gate.Usage()
	return t.server.descriptors.Tunnel(admitted)
}

func (t *tunnels) Refusing() bool { return t.server.refusing.Load() }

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

func (t *tunnels) ServeLink(socket *net.TCPConn, source tunnelapi.Source) {
	acceptor := linkAcceptor{t.server, source}
	if t.server.tuned == nil {
		t.server.streams.Serve(socket, acceptor.Accepted)
	} else if err := t.server.tuned.Serve(socket, acceptor); err != nil {
		acceptor.AcceptFailed(err)
	}
}

type linkAcceptor struct {
	server *Server
	source tunnelapi.Source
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
func (c *connection) origin() *tunnelapi.Origin {
	if c.extra == nil || c.extra.link == nil {
		return nil
	}
	link := c.extra.link
	if gateway := c.server.tunnels.gateway.Load(); link.source == nil && gateway != nil {
		link.source = (*gateway).Find(link.key)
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
		info.RTT, info.Loss, info.CertificateExpires = origin.RoundTrip, origin.Loss, origin.CertificateExpires
	}
}

// linkFailure returns why the tunnel gave a link up, which its socket shows only as a reset.
func (c *connection) linkFailure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if origin := c.origin(); origin != nil {
		return origin.Failure
	}
	return nil
}

// linkLost reports that the tunnel gave a link up for want of a carrier.
func (c *connection) linkLost() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	origin := c.origin()
	return origin != nil && origin.Lost
}

// takeCarrier gives the tunnel's gateway a socket whose hello asks for it, and reports whether it did.
func (c *connection) takeCarrier(hello []byte) bool {
	gateway := c.server.tunnels.gateway.Load()
	if gateway == nil || !bytes.Contains(hello, carrierALPN) || c.info().Site != "" {
		return false
	}
	opening, peer := bytes.Clone(hello), c.peerAddr()
	socket, err := c.pair.Detach()
	if err != nil {
		c.finish(overLimit(err))
		return true
	}
	c.release() // The tunnel keeps its own record, and each of its links is a connection.
	(*gateway).ServeCarrier(socket, opening, peer)
	return true
}

// keepListening reports whether a drain must leave the listeners open, so that
// links can still be resumed over TLS. Everyone else is refused after their hello.
func (t *tunnels) keepListening(refusing bool) bool {
	t.carriersOnly.Store(refusing && t.count.Load() > 0)
	return t.carriersOnly.Load()
}
