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
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/meshgate/meshgate/internal/activity"
	"github.com/meshgate/meshgate/internal/nodes"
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
	proxy.Stats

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

// Connection has the keys of the "connection closed" log line, less its reason.
type Connection struct {
	proxy.ConnInfo
	// Expected names the nodes that are expected at its address, unless it has an ID.
	Expected string `json:"expected_node,omitempty"`
	// Duration, which is the connection's age, and Waiting are in seconds.
	Duration float64 `json:"duration"`
	Waiting  float64 `json:"waiting,omitempty"`
	// Resumes is absent if it cannot resume.
	Resumes *uint64 `json:"resumes,omitempty"`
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
	Count     uint64         `json:"count"`
	Time      time.Time      `json:"time"`
	Peer      netip.AddrPort `json:"peer"`
	SNI       string         `json:"sni"`
	Route     string         `json:"route"`
	Node      string         `json:"node"`
	Transport string         `json:"transport"`
	Site      string         `json:"site,omitempty"`
	Expected  string         `json:"expected_node,omitempty"`
	Detail    string         `json:"detail"`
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
		Version: version, PID: os.Getpid(), Time: time.Now(), Stats: stats,
		Routes: []Route{}, Connections: []Connection{}, Refusals: groupRefusals(stats, wanted, list),
	}
	status.OtherBackendsDown, _, _, _ = survey(stats.Routes, true)
	status.countLinks(connections, list)
	host, _ := proxy.ParseHost(filter.Route) // It is empty without a filter.
	for _, route := range stats.Routes {
		drained := route.Removed && route.Active == 0 // Only metrics still need it.
		if !drained && (host == "" || host == route.Host) {
			status.Routes = append(status.Routes, describeRoute(route))
		}
	}
	if filter.troubleFirst {
		slices.SortStableFunc(connections, troubleFirst)
		status.Nodes = list.Narrow(wanted.matchesNode, filter.Limit)
	} else {
		status.Nodes = list.Narrow(func(node *nodes.Node) bool { return node.Trouble && wanted.matchesNode(node) }, maxTroubledNodes)
	}
	connections = slices.DeleteFunc(connections, func(conn proxy.ConnInfo) bool { return !wanted.matches(&conn) })
	status.Omitted = max(len(connections)-cmp.Or(filter.Limit, len(connections)), 0)
	for i := range len(connections) - status.Omitted {
		status.Connections = append(status.Connections, describeConnection(&connections[i], list, status.Time))
	}
	return status, nil
}

// troubleFirst puts first the connections that a limit must not cut off.
func troubleFirst(a, b proxy.ConnInfo) int {
	return cmp.Or(trueFirst(a.State == "held", b.State == "held"), trueFirst(a.Activity == activity.Transfer, b.Activity == activity.Transfer))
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

func expectedAt(conn *proxy.ConnInfo, list nodes.List) string {
	if hasID(conn) {
		return ""
	}
	return examples(list.NamesAt(conn.Peer.Addr()))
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
		ConnInfo: *conn, Expected: expectedAt(conn, list),
		Duration: float64(now.Sub(conn.Started).Milliseconds()) / 1000, Waiting: conn.Waiting.Round(time.Millisecond).Seconds(),
	}
	if conn.Resumable {
		described.Resumes = new(conn.Resumes)
	}
	return described
}

// groupRefusals puts the reason that occurred last first.
func groupRefusals(stats proxy.Stats, wanted matcher, list nodes.List) []RefusalGroup {
	groups, kept := []RefusalGroup{}, map[proxy.Reason]uint64{}
	for _, r := range stats.Refusals {
		reason := r.CloseError.Reason
		kept[reason] += r.Count
		if !wanted.matches(&r.ConnInfo, string(reason), r.CloseError.Detail) {
			continue
		}
		i := slices.IndexFunc(groups, func(group RefusalGroup) bool { return group.Reason == reason })
		if i < 0 {
			i = len(groups)
			groups = append(groups, RefusalGroup{Reason: reason, Total: stats.Unrouted[reason], Fix: nodes.FixForRefusal(reason)})
		}
		groups[i].Recent = append(groups[i].Recent, Refusal{
			Count: r.Count, Time: r.Time, Peer: r.Peer, SNI: r.SNI, Route: r.Route, Node: r.Node, Transport: r.Transport, Site: r.Site,
			Expected: expectedAt(&r.ConnInfo, list), Detail: r.CloseError.Detail,
		})
	}
	for i := range groups {
		group := &groups[i]
		for _, route := range stats.Routes {
			group.Total += route.Closed[group.Reason]
		}
		group.Total = max(group.Total, kept[group.Reason]) // The counters of a removed route go with it, but its refusals stay.
		group.Omitted = group.Total - kept[group.Reason]
	}
	return groups
}
