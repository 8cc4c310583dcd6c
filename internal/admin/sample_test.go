package admin

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/nodes"
	"github.com/meshgate/meshgate/proxy"
)

// hostileText would act on a terminal or a browser if it were not escaped.
const hostileText = "<script>alert(1)</script>\"'\n\r\t\x1b[2J\x7f\u009b\u202e\u2028\U000e0001\xff"

// fakeGateway stands in for a [proxy.Server].
type fakeGateway struct {
	Totals proxy.Stats
	Self   Process
	// Registry may be nil.
	Registry *nodes.Registry

	mu    sync.Mutex
	Conns []proxy.ConnInfo
}

// Stats is that of [proxy.Server].
func (g *fakeGateway) Stats() proxy.Stats { return g.Totals }

// Process implements [Source].
func (g *fakeGateway) Process() Process { return g.Self }

// Nodes implements [Source].
func (g *fakeGateway) Nodes(live []proxy.ConnInfo) nodes.List {
	return cmp.Or(g.Registry, nodes.NewRegistry()).List(live)
}

// Change edits the live connections.
func (g *fakeGateway) Change(edit func([]proxy.ConnInfo) []proxy.ConnInfo) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.Conns = edit(g.Conns)
}

// Connections is that of [proxy.Server].
func (g *fakeGateway) Connections() []proxy.ConnInfo {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.Conns)
}

// Disconnect is that of [proxy.Server].
func (g *fakeGateway) Disconnect(id uint64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	before := len(g.Conns)
	g.Conns = slices.DeleteFunc(g.Conns, func(conn proxy.ConnInfo) bool { return conn.ID == id })
	return len(g.Conns) < before
}

// sampleGateway has a little of everything.
func sampleGateway() *fakeGateway {
	now, at := time.Now(), netip.MustParseAddrPort
	refusal := func(ago time.Duration, peer, sni string, reason proxy.Reason, detail string) proxy.Refusal {
		return proxy.Refusal{
			ConnInfo: proxy.ConnInfo{Peer: at(peer), SNI: sni}, Time: now.Add(-ago), Count: 1,
			CloseError: proxy.CloseError{Reason: reason, Detail: detail},
		}
	}
	return &fakeGateway{
		Totals: proxy.Stats{
			Admitted: 3, MaxConnections: 500,
			Routes: []proxy.RouteStats{{
				Host: "mesh.example.com", Source: "flag", Active: 2, Held: 1, BytesToBackend: 3 << 20, BytesToPeer: 900,
				Backends: []proxy.BackendStats{{Address: "hop-a:27199", Active: 1, LastError: "connection refused"}},
				Closed:   map[proxy.Reason]uint64{proxy.ReasonDenied: 4},
			}, {
				Host: "relay.example.com", Source: "file", Terminated: true, Active: 1,
				Backends: []proxy.BackendStats{{Address: "hop-b:27199", Up: true, Active: 1}},
			}, {
				Host: "removed.example.com", Removed: true,
			}},
			Unrouted: map[proxy.Reason]uint64{proxy.ReasonNoRoute: 17},
			Refusals: []proxy.Refusal{
				refusal(time.Hour, "198.51.100.2:1002", "mseh.example.com", proxy.ReasonNoRoute, ""),
				refusal(2*time.Hour, "198.51.100.1:1001", "mesh.example.com", proxy.ReasonDenied, "not in allow_from"),
				refusal(3*time.Hour, "198.51.100.3:1003", "", proxy.ReasonNoRoute, ""),
			},
		},
		Conns: []proxy.ConnInfo{{
			ID: 1, Peer: at("203.0.113.7:40001"), SNI: "Mesh.Example.com.", Route: "mesh.example.com", State: "open",
			Backend: "hop-a:27199", BackendLocal: at("10.0.0.2:50001"), BytesToBackend: 3 << 20, BytesToPeer: 900,
			Started: now.Add(-26 * time.Hour), Activity: "transfer", RateToBackend: 2048,
		}, {
			ID: 2, Peer: at("[2001:db8::7]:40002"), SNI: "mesh.example.com", Route: "mesh.example.com", State: "held",
			Started: now.Add(-time.Hour),
		}, {
			ID: 3, Peer: at("203.0.113.8:40003"), SNI: "relay.example.com", Route: "relay.example.com", State: "open",
			Node: "exec-東京", Backend: "hop-b:27199", BackendLocal: at("10.0.0.2:50003"), Started: now.Add(-time.Hour),
		}},
	}
}

// gatewayWithText has text in every field that comes from outside.
func gatewayWithText(text string) *fakeGateway {
	g := sampleGateway()
	g.Conns[0].SNI, g.Conns[0].Node, g.Conns[0].Site = text, text, text
	g.Totals.Refusals[0].ConnInfo, g.Totals.Refusals[0].CloseError.Detail = g.Conns[0], text
	g.Totals.Routes[0].Source, g.Totals.Routes[0].Backends[0].LastError = text, text
	g.Self.Config = Config{File: text, ReloadError: text}
	return g
}

// crowdedGateway has many connections, from the nodes exec-1 and up.
func crowdedGateway(connections int) *fakeGateway {
	g := sampleGateway()
	g.Conns = slices.Repeat(g.Conns[:1], connections)
	for i := range g.Conns {
		g.Conns[i].ID, g.Conns[i].Node = uint64(i+1), fmt.Sprintf("exec-%d", i+1)
	}
	return g
}

// wantError fails the test unless err has part in it.
func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got error %v, want one with %q", err, part)
	}
}
