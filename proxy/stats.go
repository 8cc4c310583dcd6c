package proxy

import (
	"net/netip"
	"time"
)

// Stats is a snapshot of a server's routes and counters.
type Stats struct {
	// Routes is sorted by host. It includes removed routes while they have
	// connections, and for five minutes after the last one.
	Routes []RouteStats
	// Unrouted counts the connections that ended before they had a route.
	Unrouted map[Reason]uint64
	// Refusals holds the last few refusals of each reason, newest first.
	Refusals []Refusal
	// Admitted is the number of connections that count against MaxConnections.
	Admitted int
	// MaxConnections is the limit in force, configured or derived.
	MaxConnections int
	// Opening is the number of clients that have yet to finish their hello.
	Opening int
}

// RouteStats describes one route. Its counters outlive reloads and hand-offs.
type RouteStats struct {
	Host   string
	Source string
	// Terminated is true for a route with a [Handler].
	Terminated bool
	// Removed is true for a route that is gone from the configuration.
	Removed  bool
	Backends []BackendStats
	// Active counts the route's connections, of which Held wait for a backend.
	Active, Held                int
	BytesToBackend, BytesToPeer uint64
	// Closed has an entry for each reason that has occurred.
	Closed map[Reason]uint64
	Dials  Histogram
}

// BackendStats describes one backend. It is up until a dial to it fails.
type BackendStats struct {
	Address string
	Up      bool
	// Active counts its connections over all routes.
	Active int
	// LastError says why the backend is down.
	LastError string
}

// Histogram holds the durations of successful dials, in seconds.
type Histogram struct {
	Count uint64
	Sum   float64
	// Buckets maps each upper bound to its cumulative count.
	Buckets map[float64]uint64
}

// ConnInfo describes one connection. SNI, Node and Site are a peer's own
// text, so escape them on output.
type ConnInfo struct {
	ID   uint64
	Peer netip.AddrPort
	// SNI is the name that the peer asked for: the Host on a plaintext listener.
	SNI     string
	Route   string
	Backend string
	// BackendLocal is the address that the backend sees.
	BackendLocal netip.AddrPort
	// Node is the identity given to [Conn.SetNode].
	Node string
	// Transport is "tcp", or what was given to [Server.ServeConn] with Site.
	Transport, Site string
	// State is "hello", "dialing", "held" or "open".
	State                       string
	Started                     time.Time
	BytesToBackend, BytesToPeer uint64
}

// Refusal is one connection that was turned away.
type Refusal struct {
	ConnInfo
	CloseError CloseError
	Time       time.Time
}
