package admin

import (
	"fmt"
	"html"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/awx"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/nodes"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

// healthyGateway has passthrough links from the expected nodes exec-000 and up.
func healthyGateway(count int) *fakeGateway {
	g := &fakeGateway{Registry: nodes.NewRegistry(), Totals: proxy.Stats{Admitted: count, MaxConnections: 10000, Routes: []proxy.RouteStats{{
		Host: "mesh.example.com", Source: "file", Active: count,
		Backends: []proxy.BackendStats{{Address: "hop:27199", Up: true, Active: count, LastAnswered: time.Now()}},
	}}}}
	var expected []config.Node
	for i := range count {
		address := netip.AddrFrom4([4]byte{10, 1, byte(i >> 8), byte(i)})
		expected = append(expected, config.Node{Name: fmt.Sprintf("exec-%03d", i), From: []netip.Prefix{netip.PrefixFrom(address, 32)}})
		g.Conns = append(g.Conns, proxy.ConnInfo{
			ID: uint64(i + 1), Peer: netip.AddrPortFrom(address, 40000), SNI: "mesh.example.com", Route: "mesh.example.com", State: "open",
			Backend: "hop:27199", BytesToPeer: 9000, Started: time.Now().Add(-time.Hour), Activity: "idle", RTT: 18 * time.Millisecond,
		})
	}
	g.Registry.Expect(expected)
	return g
}

func (g *fakeGateway) refuse(peer string, reason proxy.Reason) {
	g.Totals.Refusals = append(g.Totals.Refusals, proxy.Refusal{
		ConnInfo: proxy.ConnInfo{Peer: netip.MustParseAddrPort(peer)}, CloseError: proxy.CloseError{Reason: reason}, Time: time.Now(), Count: 1,
	})
}

// views returns what `meshgate status` prints, and the page without its style.
func views(t *testing.T, g *fakeGateway, search string) (terminal, page string) {
	_, address := startWeb(t, g, true)
	_, page, _ = strings.Cut(fetch(t, http.MethodGet, address+"/?search="+url.QueryEscape(search)).body, "</style>")
	return rendered(t, WriteText, must.Get(ReadStatus(g, "", Filter{Search: search}))), html.UnescapeString(page)
}

func wantTopLine(t *testing.T, g *fakeGateway, search, want string) {
	t.Helper()
	terminal, page := views(t, g, search)
	if first, _, _ := strings.Cut(terminal, "\n"); first != want {
		t.Errorf("got  %q\nwant %q", first, want)
	}
	testkit.WantText(t, page, ">"+want+"</p>")
}

func TestTheTopLineSaysWhichLinksAreTransferring(t *testing.T) {
	g := healthyGateway(300)
	g.Conns[290].Activity = "transfer"
	for _, search := range []string{"", "exec-001"} {
		wantTopLine(t, g, search, "Healthy: 300 nodes connected, and no backend is down. 1 link is transferring (exec-290).")
	}
	if _, page := views(t, g, ""); strings.Count(page, ">exec-290<") != 2 {
		t.Error("the page has cut off its node or its connection")
	}
	for i := range 11 {
		g.Conns[i].Activity = "transfer"
	}
	if terminal, _ := views(t, g, ""); !strings.Contains(terminal, "12 links are transferring (exec-000, exec-001,") ||
		!strings.Contains(terminal, "exec-009 and 2 more).") {
		t.Errorf("got %.300s", terminal)
	}
}

func TestABackendOutsideTheMeshIsSaidToBeDown(t *testing.T) {
	g := healthyGateway(1)
	g.Totals.Routes = append(g.Totals.Routes, proxy.RouteStats{Host: "www", NotMesh: true, Backends: []proxy.BackendStats{{Address: "web:443"}}})
	wantTopLine(t, g, "", "Healthy: 1 node connected, and no hop is down. 1 backend outside the mesh is down (web:443).")
}

func TestAHopThatRestartsIsNamedOnce(t *testing.T) {
	g := healthyGateway(30)
	for restart := range 3 {
		for _, link := range g.Conns {
			at := time.Now().Add(time.Duration(restart-3) * time.Minute)
			link.Started = at.Add(-30 * time.Second)
			g.Registry.Observe(proxy.Event{Conn: link, Time: at, Reason: "backend_closed"})
		}
	}
	wantTopLine(t, g, "", "Trouble: the hop at hop:27199 has dropped its links 3 times in 10 minutes.")
	testkit.WantText(t, rendered(t, WriteNodes, new(g.Nodes(g.Conns))), "the hop at hop:27199 has dropped")
}

func TestAConfiguredNameShowsWhereverItsAddressDoes(t *testing.T) {
	g := healthyGateway(3)
	g.refuse("10.1.0.1:5000", proxy.ReasonNoRoute)
	g.refuse("192.0.2.1:5000", proxy.ReasonDenied)
	g.Conns[2].Peer, g.Conns[2].Node = g.Conns[1].Peer, "neighbour" // An ID is never overruled.
	for _, search := range []string{"exec-001", "EXEC-*1", "node=Exec-001"} {
		_, page := views(t, g, search)
		testkit.WantText(t, page, "1 node, 1 connection and 1 refused peer")
		if shown := strings.Count(page, `"Node">exec-001<`); shown != 3 {
			t.Errorf("%s: the name is in %d tables", search, shown)
		}
	}
	if terminal, _ := views(t, g, "exec-001"); strings.Count(terminal, "exec-001") != 2 {
		t.Errorf("got\n%s", terminal)
	}
	terminal, page := views(t, g, "no_route")
	testkit.WantText(t, page, "0 connections and 1 refused peer")
	testkit.WantText(t, terminal, "10.1.0.1:5000")
}

func TestASearchFindsWhatAWXSays(t *testing.T) {
	g := healthyGateway(3)
	g.Registry.FollowAWX(&awx.View{Nodes: map[string]awx.Node{
		"exec-001": {Health: awx.Health{State: "unavailable", Enabled: true, Errors: "no ansible-runner"}},
		"exec-002": {Health: awx.Health{State: "ready"}},
	}})
	for search, want := range map[string]string{"Unavailable": "exec-001", "ansible-runner": "exec-001", "disabled": "exec-002"} {
		if found := must.Get(Filter{Search: search}.Nodes(g.Nodes(g.Conns))).Nodes; len(found) != 1 || found[0].Name != want {
			t.Errorf("%s finds %+v", search, found)
		}
	}
}

func TestEveryCutTableSaysSo(t *testing.T) {
	g := healthyGateway(230)
	g.Conns = nil
	for i := range 10 {
		g.refuse(fmt.Sprintf("192.0.2.%d:1", i), proxy.ReasonNoRoute)
	}
	g.Totals.Unrouted = map[proxy.Reason]uint64{proxy.ReasonNoRoute: 13}
	terminal, page := views(t, g, "")
	testkit.WantText(t, terminal, "and 210 more", "3 earlier refusals are not listed")
	testkit.WantText(t, page, "And 30 more", "3 earlier refusals are not listed")

	g.Totals.Unrouted[proxy.ReasonNoRoute] = 10
	if terminal, _ := views(t, g, "192.0.2.1:"); strings.Contains(terminal, "earlier") {
		t.Errorf("what a filter hides is not lost:\n%s", terminal)
	}
}

func TestCaseDoesNotMatterAndABadFilterStopsNothing(t *testing.T) {
	for search, want := range map[string]string{
		"state=Held": "1 connection", "STATE=held": "1 connection", "--Activity TRANSFER": "1 connection",
		"state=down": "Everything is shown",
	} {
		_, page := views(t, sampleGateway(), search)
		testkit.WantText(t, page, want, "<script>", ">Pause<")
	}
}

func TestANodeKeepsItsLossWhenTroubleMovesFirst(t *testing.T) {
	gateway := crowdedGateway(2)
	gateway.Conns[0].Activity, gateway.Conns[0].RTT, gateway.Conns[0].Loss = "idle", time.Second, 0.5
	for _, node := range must.Get(ReadStatus(gateway, "", Filter{troubleFirst: true})).Nodes.Nodes {
		if node.Name == "exec-1" && *node.Loss != 0.5 {
			t.Errorf("its loss is %v", *node.Loss)
		}
	}
}
