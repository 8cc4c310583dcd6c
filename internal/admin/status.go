// Package admin is what operators see of a running meshgate, and how they reach it.
//
// A [Status] is read from a [Source] and narrowed by a [Filter]. A report lays it
// out as tables of safe text, which the terminal and the status page both show.
//
// There are two servers. The control socket is the only way to change a running
// gateway, apart from signals. The metrics port is read-only, and serves the
// probes, the metrics and the page.
package admin

import (
	"cmp"
	"os"
	"slices"
	"time"

	"github.com/meshgate/meshgate/internal/activity"
	"github.com/meshgate/meshgate/internal/nodes"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/proxy"
)

const (
	// maxTroubledNodes bounds those in a status; `meshgate nodes` lists all.
	maxTroubledNodes = 20
	// namedTransfers keeps the first line short.
	namedTransfers = 10
)

// Source is the read-only side of a [proxy.Server], and of the program around it.
type Source interface {
	Stats() proxy.Stats
	Connections() []proxy.ConnInfo
	Process() Process
	// Nodes is given what Connections has just returned.
	Nodes(live []proxy.ConnInfo) nodes.List
}

// Status is a gateway's state at one moment. Its JSON form is what
// `meshgate status --json` prints. It holds peers' text unescaped.
type Status struct {
	// Problems says what is wrong, the gravest first, whatever the filter.
	Problems []string `json:"problems"`
	// Transfers counts the links that are transferring, and Transferring names the
	// first few. No filter narrows them either.
	Transfers    int      `json:"transfers"`
	Transferring []string `json:"transferring,omitempty"`
	// OldProcessLinks counts the connections with OldProcess.
	OldProcessLinks int `json:"old_process_links,omitempty"`
	// OtherBackendsDown lists those of routes that carry no mesh, which are no problem.
	OtherBackendsDown []string `json:"other_backends_down,omitempty"`
	// Hints says what works, but could work better.
	Hints []string `json:"hints"`
	Process
	Version string    `json:"version"`
	PID     int       `json:"pid"`
	Time    time.Time `json:"time"`
	// Admitted counts against MaxConnections; Opening clients do not yet.
	Admitted       int `json:"admitted"`
	MaxConnections int `json:"max_connections"`
	Opening        int `json:"opening"`
	// BufferMemory is the part of MaxBufferMemory that is in use, in bytes.
	BufferMemory    int64 `json:"buffer_memory"`
	MaxBufferMemory int64 `json:"max_buffer_memory"`

	// Nodes lists only those in trouble, except on the status page.
	Nodes       nodes.List   `json:"node_summary"`
	Routes      []Route      `json:"routes"`
	Connections []Connection `json:"connections"`
	// Omitted counts the connections that matched the filter beyond its limit.
	Omitted  int            `json:"connections_omitted"`
	Refusals []RefusalGroup `json:"refusals"`
}

// Route is one route with its backends.
type Route struct {
	proxy.RouteStats
	// Mode is "passthrough" or "relay".
	Mode string `json:"mode"`
}

// Caller says who made a connection, and for which route.
type Caller struct {
	Peer      string `json:"peer"`
	SNI       string `json:"sni"`
	Route     string `json:"route"`
	Node      string `json:"node"`
	Transport string `json:"transport"`
	Site      string `json:"site,omitempty"`
	// Expected names the nodes that are expected at its address, unless it has an ID.
	Expected string `json:"expected_node,omitempty"`
}

// Connection has the keys of the "connection closed" log line, less its reason.
type Connection struct {
	ID uint64 `json:"id"`
	Caller
	Backend        string `json:"backend"`
	BackendLocal   string `json:"backend_local"`
	BytesToBackend uint64 `json:"bytes_to_backend"`
	BytesToPeer    uint64 `json:"bytes_to_peer"`
	// Duration is the connection's age in seconds.
	Duration float64 `json:"duration"`
	State    string  `json:"state"`
	// Resumes counts a tunnelled link's changes of carrier, and is absent if it cannot resume.
	Resumes *uint64 `json:"resumes,omitempty"`
	// Waiting is how many seconds it has been without a carrier that answers.
	Waiting float64 `json:"waiting,omitempty"`
	// Activity is idle, job or transfer. The rates are in bytes a second.
	Activity      string `json:"activity"`
	RateToBackend uint64 `json:"rate_to_backend"`
	RateToPeer    uint64 `json:"rate_to_peer"`
	// CongestionControl paces the bytes to the peer. It is empty where the system does not tell.
	CongestionControl string `json:"congestion_control"`
	// OldProcess says that it drains in the process which an upgrade replaced.
	OldProcess bool `json:"old_process,omitempty"`
}

// RefusalGroup is the recent refusals that share a reason.
type RefusalGroup struct {
	Reason proxy.Reason `json:"reason"`
	// Total counts all refusals for this reason, whatever the filter.
	Total uint64 `json:"total"`
	// Omitted counts those of them that are no longer kept.
	Omitted uint64 `json:"omitted"`
	Fix     string `json:"fix"`
	// Recent is newest first.
	Recent []Refusal `json:"recent"`
}

// Refusal is the last time that one source was turned away under one name.
type Refusal struct {
	Count uint64    `json:"count"`
	Time  time.Time `json:"time"`
	Caller
	Detail string `json:"detail"`
}

// ReadStatus returns the state of gateway, narrowed by filter.
func ReadStatus(gateway Source, version string, filter Filter) (*Status, error) {
	process, stats, connections := gateway.Process(), gateway.Stats(), gateway.Connections()
	list := gateway.Nodes(connections)
	wanted, err := filter.compile(list)
	if err != nil {
		return nil, err
	}
	status := &Status{
		Problems: problems(process, stats, list), Hints: hints(connections), Process: process,
		Version: version, PID: os.Getpid(), Time: time.Now(),
		Admitted: stats.Admitted, MaxConnections: stats.MaxConnections, Opening: stats.Opening,
		BufferMemory: stats.BufferMemory, MaxBufferMemory: stats.MaxBufferMemory,
		Routes: []Route{}, Connections: []Connection{},
	}
	status.OtherBackendsDown, _ = backendsDown(stats.Routes, true)
	status.countLinks(connections, list)
	status.groupRefusals(stats, wanted, list)
	host, _ := proxy.ParseHost(filter.Route) // It is empty without a filter.
	for _, route := range stats.Routes {
		drained := route.Removed && route.Active == 0 // Only metrics still need it.
		if !drained && (host == "" || host == route.Host) {
			status.Routes = append(status.Routes, describeRoute(route))
		}
	}
	if filter.troubleFirst {
		slices.SortStableFunc(connections, func(a, b proxy.ConnInfo) int { return cmp.Compare(rank(&a), rank(&b)) })
		status.Nodes = list.Narrow(wanted.matchesNode, filter.Limit)
	} else {
		status.Nodes = list.Narrow(func(node *nodes.Node) bool { return node.Trouble && wanted.matchesNode(node) }, maxTroubledNodes)
	}
	for i := range connections {
		switch conn := &connections[i]; {
		case !wanted.matches(conn):
		case filter.Limit > 0 && len(status.Connections) == filter.Limit:
			status.Omitted++
		default:
			status.Connections = append(status.Connections, describeConnection(conn, list, status.Time))
		}
	}
	return status, nil
}

// rank puts first the connections that a limit must not cut off.
func rank(conn *proxy.ConnInfo) int {
	switch {
	case conn.State == "held":
		return 0
	case conn.Activity == activity.Transfer:
		return 1
	default:
		return 2
	}
}

func (s *Status) countLinks(connections []proxy.ConnInfo, list nodes.List) {
	for i := range connections {
		conn := &connections[i]
		if conn.OldProcess {
			s.OldProcessLinks++
		}
		if conn.Activity != activity.Transfer {
			continue
		}
		s.Transfers++
		if s.Transfers > namedTransfers {
			continue
		}
		name := conn.Peer.Addr().String()
		if names := list.NamesAt(conn.Peer.Addr()); len(names) == 1 {
			name = names[0]
		}
		s.Transferring = append(s.Transferring, cmp.Or(conn.Node, conn.Site, name))
	}
}

func describeCaller(conn *proxy.ConnInfo, list nodes.List) Caller {
	caller := Caller{
		Peer: pump.AddrText(conn.Peer), SNI: conn.SNI, Route: conn.Route, Node: conn.Node, Transport: conn.Transport, Site: conn.Site,
	}
	if !hasID(conn) {
		caller.Expected = examples(list.NamesAt(conn.Peer.Addr()))
	}
	return caller
}

func hasID(conn *proxy.ConnInfo) bool { return conn.Node != "" || conn.Site != "" }

func describeRoute(stats proxy.RouteStats) Route {
	stats.Backends = append([]proxy.BackendStats{}, stats.Backends...) // In JSON, never null.
	if stats.Terminated {
		return Route{stats, "relay"}
	}
	return Route{stats, "passthrough"}
}

func describeConnection(conn *proxy.ConnInfo, list nodes.List, now time.Time) Connection {
	described := Connection{
		ID: conn.ID, Caller: describeCaller(conn, list), Backend: conn.Backend, BackendLocal: pump.AddrText(conn.BackendLocal),
		BytesToBackend: conn.BytesToBackend, BytesToPeer: conn.BytesToPeer, State: conn.State,
		Duration: float64(now.Sub(conn.Started).Milliseconds()) / 1000, Waiting: conn.Waiting.Round(time.Millisecond).Seconds(),
		Activity: conn.Activity, RateToBackend: conn.RateToBackend, RateToPeer: conn.RateToPeer,
		CongestionControl: conn.CongestionControl, OldProcess: conn.OldProcess,
	}
	if conn.Resumable {
		described.Resumes = new(conn.Resumes)
	}
	return described
}

// groupRefusals puts the reason that occurred last first.
func (s *Status) groupRefusals(stats proxy.Stats, wanted matcher, list nodes.List) {
	refusals := slices.SortedStableFunc(slices.Values(stats.Refusals),
		func(a, b proxy.Refusal) int { return b.Time.Compare(a.Time) })
	kept := map[proxy.Reason]uint64{}
	for _, refusal := range refusals {
		kept[refusal.CloseError.Reason] += max(refusal.Count, 1)
	}
	s.Refusals = []RefusalGroup{}
	for _, refusal := range refusals {
		reason := refusal.CloseError.Reason
		if !wanted.matches(&refusal.ConnInfo, string(reason), refusal.CloseError.Detail) {
			continue
		}
		i := slices.IndexFunc(s.Refusals, func(group RefusalGroup) bool { return group.Reason == reason })
		if i < 0 {
			i = len(s.Refusals)
			// The counters of a removed route go with it, but its refusals stay.
			total := max(totalClosed(stats, reason), kept[reason])
			group := RefusalGroup{Reason: reason, Total: total, Omitted: total - kept[reason], Fix: nodes.FixForRefusal(reason)}
			s.Refusals = append(s.Refusals, group)
		}
		s.Refusals[i].Recent = append(s.Refusals[i].Recent, Refusal{
			Count: max(refusal.Count, 1), Time: refusal.Time, Caller: describeCaller(&refusal.ConnInfo, list), Detail: refusal.CloseError.Detail,
		})
	}
}

func totalClosed(stats proxy.Stats, reason proxy.Reason) uint64 {
	total := stats.Unrouted[reason]
	for _, route := range stats.Routes {
		total += route.Closed[reason]
	}
	return total
}
