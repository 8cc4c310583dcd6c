package proxy

import (
	"net/netip"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
)

// Config is everything that [Server.Apply] can change while the server runs.
type Config struct {
	Listeners []Listener
	Routes    []Route
	// Timeouts is [DefaultTimeouts] when it is the zero value.
	Timeouts Timeouts
	Limits   Limits
	// RoutesPending says that more routes are expected. Meanwhile a peer that matches
	// none, or only a passthrough "*", is held for up to BackendWait, and a
	// connection from [Server.Restore] stays without its route.
	RoutesPending bool
	// NoTunnel drains the links that came through a tunnel, as a removed route's are.
	NoTunnel bool
}

// Listener is one TCP address that peers dial.
type Listener struct {
	// Address is host:port. Port 0 picks a free one; see [Server.Addrs].
	Address string
	// Plaintext makes the listener take plain WebSocket, routed by the Host
	// header, in place of TLS. Only routes with AllowPlaintext are reachable.
	Plaintext bool
	// Opaque makes the listener admit each peer at its first bytes, whatever they
	// are, and give it to the handler of the route "*".
	Opaque bool
	// AcceptProxyFrom lists the sources that must send a PROXY protocol
	// header. No other source may send one.
	AcceptProxyFrom []netip.Prefix
	// TrustForwardedFrom lists the sources whose Forwarded and X-Forwarded-For
	// headers a plaintext listener believes.
	TrustForwardedFrom []netip.Prefix
	// CongestionControl is that of the peers' sockets: "system", the name of one of
	// the kernel's, or by default "auto", which takes BBR where it helps and is allowed.
	CongestionControl string
}

// Route sends the peers that ask for one host to that host's backends.
type Route struct {
	// Host is a name, "*.suffix", an IP address (for peers that send no SNI)
	// or "*". See [ParseHost].
	Host string
	// ExactAddress keeps a route for an IP address to the peers that dialled it. Without
	// it, the only such route also takes the peers that send no SNI and match no address.
	ExactAddress bool
	// Backends are tried in order. See [ParseBackend]. With none, peers are
	// held as they are while every backend is down.
	Backends []string
	// LeastConnections prefers the least busy backend to the first one.
	LeastConnections bool
	// AllowFrom limits the peers' addresses. Empty allows all.
	AllowFrom []netip.Prefix
	// SendProxy is the PROXY protocol version sent to backends: 1, 2, or 0 for none.
	SendProxy int
	// NotMesh marks other traffic, such as a web UI's. Its clients are never held
	// for a backend, and never count as transferring.
	NotMesh bool
	// Handler takes over the route's connections. Nil passes TLS through.
	Handler Handler
	// AllowPlaintext opens a route with a Handler to plaintext listeners.
	AllowPlaintext bool
	// Source tells an operator where the route came from.
	Source string
}

// Timeouts bounds each stage of a connection. BackendWait and Drain may be
// zero, which means no wait; the others must be positive.
type Timeouts struct {
	// Hello runs from accept to a whole ClientHello, or to [Conn.Admit].
	Hello time.Duration
	// Dial bounds one attempt to reach one backend address.
	Dial time.Duration
	// BackendWait is how long a peer is held while no backend is up.
	BackendWait time.Duration
	// BackendReply runs from forwarding the hello to the backend's first byte.
	BackendReply time.Duration
	// Idle is the silence allowed on an open connection.
	Idle time.Duration
	// HalfClose is the silence allowed after one side has finished.
	HalfClose time.Duration
	// Drain is how long a connection outlives its route or a shutdown request.
	Drain time.Duration
	// TransferDrain is how much longer than Drain a link that is transferring
	// may stay. Zero means no longer.
	TransferDrain time.Duration
	// Unresponsive is how long a side may fail to acknowledge before it counts
	// as dead. One that answers but takes no bytes does not. Zero means 45 s.
	Unresponsive time.Duration
}

// DefaultTimeouts returns the timeouts that suit a Receptor mesh.
func DefaultTimeouts() Timeouts {
	return Timeouts{
		Hello:         10 * time.Second,
		Dial:          5 * time.Second,
		BackendWait:   30 * time.Second,
		BackendReply:  10 * time.Second,
		Idle:          time.Hour,
		HalfClose:     30 * time.Second,
		Unresponsive:  pump.DefaultUnresponsive,
		Drain:         25 * time.Second,
		TransferDrain: 4 * time.Minute,
	}
}

// Limits bounds admission and memory. A source is an IPv4 address or an IPv6 /64.
type Limits struct {
	// MaxConnections is derived from the descriptor limit when it is zero.
	MaxConnections int
	// MaxConnectionsPerSource is unlimited when it is zero.
	MaxConnectionsPerSource int
	// NewConnectionsPerSource is a rate per second, unlimited when it is zero.
	NewConnectionsPerSource int
	// MaxBufferMemory bounds, in bytes, the large buffers of all connections
	// together, the kernel's included. Past it they slow down. Zero means a
	// quarter of the container's memory limit, or 256 MiB without one.
	MaxBufferMemory int64
}
