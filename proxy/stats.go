package proxy

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/meshgate/meshgate/proxy/internal/limit"
)

// Stats is a snapshot of a server's routes and counters.
type Stats struct {
	// Routes is sorted by host. It includes removed routes while they have
	// connections, and for five minutes after the last one.
	Routes []RouteStats `json:"-"`
	// Unrouted counts the connections that ended before they had a route.
	Unrouted map[Reason]uint64 `json:"-"`
	// Refusals holds the last few refusals of each reason, newest first: one for
	// each source and name.
	Refusals []Refusal `json:"-"`
	// Admitted is the number of connections that count against MaxConnections.
	Admitted int `json:"admitted"`
	// MaxConnections is the limit in force, configured or derived.
	MaxConnections int `json:"max_connections"`
	// Opening is the number of clients that have yet to finish their hello.
	Opening int `json:"opening"`
	// BufferMemory is the bytes in use of MaxBufferMemory, the limit in force.
	BufferMemory    int64 `json:"buffer_memory"`
	MaxBufferMemory int64 `json:"max_buffer_memory"`
}

// RouteStats describes one route. Its counters outlive reloads and hand-overs.
type RouteStats struct {
	Host   string `json:"host"`
	Source string `json:"source"`
	// Terminated is true for a route with a [Handler].
	Terminated bool `json:"-"`
	// NotMesh is that of its [Route].
	NotMesh bool `json:"-"`
	// Removed is true for a route that is gone from the configuration.
	Removed  bool           `json:"draining"`
	Backends []BackendStats `json:"backends"`
	// Active counts the route's connections, of which Held wait for a backend.
	Active         int    `json:"active"`
	Held           int    `json:"held"`
	BytesToBackend uint64 `json:"bytes_to_backend"`
	BytesToPeer    uint64 `json:"bytes_to_peer"`
	// Closed has an entry for each reason that has occurred.
	Closed map[Reason]uint64 `json:"-"`
	Dials  Histogram         `json:"-"`
}

// BackendStats describes one backend. It is up until a dial to it fails, or it
// accepts peers and does not answer them.
type BackendStats struct {
	Address string `json:"address"`
	Up      bool   `json:"up"`
	// Active counts its connections over all routes.
	Active int `json:"active"`
	// LastError says why the backend is down.
	LastError string `json:"error,omitempty"`
	// LastAnswered is when it last sent bytes, or zero.
	LastAnswered time.Time `json:"last_answered,omitzero"`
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
	ID   uint64         `json:"id"`
	Peer netip.AddrPort `json:"peer"`
	// SNI is the name that the peer asked for: the Host on a plaintext listener.
	SNI     string `json:"sni"`
	Route   string `json:"route"`
	Backend string `json:"backend"`
	// BackendLocal is the address that the backend sees.
	BackendLocal netip.AddrPort `json:"backend_local"`
	// Node is the identity given to [Conn.SetNode].
	Node string `json:"node"`
	// Transport is "tcp", or the carrier of the tunnel from Site.
	Transport string `json:"transport"`
	Site      string `json:"site,omitempty"`
	// SiteHasNoID says that Site is not a node ID, as the certificate has none.
	SiteHasNoID bool `json:"-"`
	// State is "hello", "dialing", "held" or "open".
	State          string    `json:"state"`
	Started        time.Time `json:"-"`
	BytesToBackend uint64    `json:"bytes_to_backend"`
	BytesToPeer    uint64    `json:"bytes_to_peer"`
	// BytesDropped came from one side, and the connection's end kept them from the other.
	BytesDropped uint64 `json:"-"`
	// Activity is "idle", "job" or "transfer", as far as byte counts and queues
	// tell. Closing a link that is transferring can fail a job.
	Activity string `json:"activity"`
	// RateToBackend and RateToPeer are bytes a second, over the last few seconds.
	RateToBackend uint64 `json:"rate_to_backend"`
	RateToPeer    uint64 `json:"rate_to_peer"`
	// PeerSilence and BackendSilence are the whole seconds since bytes from that
	// side were last passed on.
	PeerSilence, BackendSilence time.Duration `json:"-"`
	// RTT is the round trip to the peer, or zero if it is not known. Loss is the
	// share of packets to it that were sent again. Both are up to 30 s old.
	RTT  time.Duration `json:"-"`
	Loss float64       `json:"-"`
	// CongestionControl names the algorithm that paces the bytes to the peer, where the system tells.
	CongestionControl string `json:"congestion_control"`
	// CertificateExpires is zero unless the gateway has seen the peer's certificate.
	CertificateExpires time.Time `json:"-"`
	// Movable says that an upgrade would take the connection along.
	Movable bool `json:"-"`
	// Resumable says that it is a tunnelled link which outlives its carrier. It has
	// done so Resumes times, and has now been Waiting this long for one that answers.
	Resumable bool          `json:"-"`
	Resumes   uint64        `json:"-"`
	Waiting   time.Duration `json:"-"`
	// NotMesh is its route's.
	NotMesh bool `json:"-"`
	// OldProcess is never set by a [Server]. It marks a link that drains in the process which an upgrade replaced.
	OldProcess bool `json:"old_process,omitempty"`
}

// Refusal is one connection that was turned away.
type Refusal struct {
	ConnInfo
	CloseError CloseError
	Time       time.Time
	// Count is how often its source has been refused for this reason and under this name.
	Count uint64
}

// Descriptors returns the limit on open descriptors, from which the default limits derive.
func Descriptors() int { return limit.Descriptors() }

// Stats returns a snapshot of the routes and counters.
func (s *Server) Stats() Stats {
	stats := Stats{Unrouted: s.record.unrouted.stats().Closed, Opening: s.opening.Size().Count + s.queued.Size().Count}
	stats.Admitted, stats.MaxConnections = s.gate.Usage()
	stats.BufferMemory, stats.MaxBufferMemory = s.memory.Usage()
	stats.Refusals = s.record.Refusals()
	table, used := s.table.Load(), s.record.Used()
	var untouched routeCounters
	for host, r := range table.byHost {
		entry := cmp.Or(used[host], &untouched).stats()
		entry.Host, entry.Source, entry.Terminated, entry.Backends = host, r.Source, r.Handler != nil, r.backendStats()
		entry.NotMesh = r.NotMesh
		stats.Routes = append(stats.Routes, entry)
	}
	for host, counters := range used {
		if table.byHost[host] == nil {
			entry := counters.stats()
			entry.Host, entry.Removed = host, true
			stats.Routes = append(stats.Routes, entry)
		}
	}
	slices.SortFunc(stats.Routes, func(a, b RouteStats) int { return strings.Compare(a.Host, b.Host) })
	return stats
}

func (r *route) backendStats() []BackendStats {
	stats := make([]BackendStats, len(r.backends))
	for i, b := range r.backends {
		answered, err := b.Health()
		stats[i] = BackendStats{Address: b.Address, Up: err == nil, Active: b.Active(), LastAnswered: answered}
		if err != nil {
			stats[i].LastError = describeDialError(err)
		}
	}
	return stats
}
