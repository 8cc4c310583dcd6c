package nodes

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

// gateway feeds a registry through a real record, on fake time.
type gateway struct {
	t *testing.T
	*Registry
	events *proxy.Record
	live   []proxy.ConnInfo
	lastID uint64
}

func newGateway(t *testing.T, expected ...config.Node) *gateway {
	g := &gateway{t: t, Registry: NewRegistry(), events: proxy.NewRecord(slog.New(slog.DiscardHandler))}
	g.Expect(expected)
	g.events.Observe(g.Observe)
	t.Cleanup(g.events.Flush)
	return g
}

func from(name, network string) config.Node {
	return config.Node{Name: name, From: []netip.Prefix{netip.MustParsePrefix(network)}}
}

func conn(address, id string) proxy.ConnInfo {
	return proxy.ConnInfo{
		Peer: netip.AddrPortFrom(netip.MustParseAddr(address), 4000), Node: id, SNI: "mesh", Route: "mesh",
		State: stateOpen, Started: time.Now(), BytesToPeer: 2000, Activity: "idle",
	}
}

func (g *gateway) open(address, id string) *proxy.ConnInfo {
	time.Sleep(time.Millisecond)
	g.lastID++
	g.live = append(g.live, conn(address, id))
	link := &g.live[len(g.live)-1]
	link.ID = g.lastID
	return link
}

// close ends the newest link.
func (g *gateway) close(reason proxy.Reason) { g.closeAt(len(g.live)-1, reason) }

func (g *gateway) closeAt(i int, reason proxy.Reason) {
	time.Sleep(time.Millisecond)
	g.end(g.live[i], reason)
	g.live = slices.Delete(g.live, i, i+1)
}

func (g *gateway) end(conn proxy.ConnInfo, reason proxy.Reason) {
	g.events.Ended(nil, proxy.Event{Conn: conn, Reason: reason})
}

func (g *gateway) visit(address, id string, stay time.Duration, reason proxy.Reason) {
	g.open(address, id)
	time.Sleep(stay)
	g.close(reason)
}

func (g *gateway) list() List { return g.List(g.live) }

// want compares each row as "name state links/reconnects cause", in order.
func (g *gateway) want(rows ...string) List {
	g.t.Helper()
	return wantRows(g.t, g.list(), rows...)
}

func wantRows(t *testing.T, list List, rows ...string) List {
	t.Helper()
	var got []string
	for _, n := range list.Nodes {
		got = append(got, strings.TrimSpace(fmt.Sprintf("%s %s %d/%d %s", n.Name, n.State, n.Links, n.Reconnects, n.LastCause)))
		if n.Trouble == (n.Fix == "") {
			t.Errorf("%s: trouble is %t, and the fix is %q", n.Name, n.Trouble, n.Fix)
		}
	}
	if !slices.Equal(got, rows) {
		t.Fatalf("got  %q\nwant %q", got, rows)
	}
	return list
}

func wantNote(t *testing.T, node Node, part string) {
	t.Helper()
	if !strings.Contains(node.Note, part) {
		t.Errorf("%s has the note %q, without %q", node.Name, node.Note, part)
	}
}

func TestANodesLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGateway(t, from("berlin", "10.0.0.0/24"))
		wantNote(t, g.want("berlin absent 0/0").Nodes[0], "not seen yet")
		g.open("10.0.0.7", "")
		began := time.Now()
		time.Sleep(time.Hour)
		if n := g.want("berlin connected 1/0").Nodes[0]; !n.Since.Equal(began) || n.Address != "10.0.0.7" || n.Trouble {
			t.Errorf("got %+v", n)
		}

		g.live[0].PeerSilence = 22 * time.Second
		wantNote(t, g.want("berlin absent 0/0 peer_silent").Nodes[0], "nothing for 22s")
		g.close(proxy.ReasonBackendClosed)
		if n := g.want("berlin absent 0/0 peer_silent").Nodes[0]; time.Since(n.Since) != 22*time.Second || n.LastReason != "backend_closed" {
			t.Errorf("got %+v", n)
		}

		g.visit("10.0.0.7", "", 0, proxy.ReasonBackendClosed)
		g.visit("10.0.0.7", "", 0, proxy.ReasonBackendClosed)
		g.want("berlin failing 0/0 backend_hung_up_early")
		g.open("10.0.0.7", "")
		g.want("berlin failing 0/0 backend_hung_up_early") // It has yet to outlive the last.
		time.Sleep(2 * time.Second)
		g.want("berlin connected 1/1 backend_hung_up_early")

		for range 2 {
			time.Sleep(time.Minute)
			g.close(proxy.ReasonPeerReset)
			g.open("10.0.0.7", "")
		}
		wantNote(t, g.want("berlin connected 1/3").Nodes[0], "lost 3 links")
		if time.Sleep(flapWindow); g.list().Counts.Flapping != 0 {
			t.Error("it still flaps")
		}
	})
}

func TestFailingNeedsDialsThatGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGateway(t)
		g.visit("10.0.0.1", "", 0, proxy.ReasonPeerClosed) // the doctor, perhaps
		g.want("10.0.0.1 absent 0/0 peer_hung_up_early")
		g.visit("10.0.0.1", "", 0, proxy.ReasonPeerClosed)
		g.open("10.0.0.2", "").State = stateHeld
		g.want("10.0.0.1 failing 0/0 peer_hung_up_early", "10.0.0.2 failing 0/0 no_backend")
		g.close(proxy.ReasonShutdown)
		time.Sleep(retryWindow + time.Second)
		g.want("10.0.0.1 absent 0/0 peer_hung_up_early", "10.0.0.2 absent 0/0")
		time.Sleep(time.Hour)
		g.want()
	})
}

func TestTheDoctorDoesNotMakeAConnectedNodeFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGateway(t)
		g.open("10.0.0.1", "exec")
		wantAfter := func(pause time.Duration, want State) {
			t.Helper()
			time.Sleep(pause)
			g.visit("10.0.0.1", "exec", 0, proxy.ReasonPeerClosed)
			g.visit("10.0.0.1", "exec", 0, proxy.ReasonBackendClosed)
			if n := g.list().Nodes[0]; n.State != want || n.Reconnects != 0 || want == Connected && n.LastCause != "" {
				t.Fatalf("got %+v, want %s", n, want)
			}
		}
		for _, pause := range []time.Duration{time.Minute, 10 * time.Second, 40 * time.Second, 5 * time.Second} {
			wantAfter(pause, Connected)
		}
		wantAfter(5*time.Second, Failing) // A duplicate goes on at this pace.
		if time.Sleep(longestRedial + time.Second); g.list().Nodes[0].State != Connected {
			t.Error("it still fails")
		}
	})
}

func TestProbesSayNothingOfANode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGateway(t, from("berlin", "10.0.0.1/32"))
		plainHTTP := func() { g.end(proxy.ConnInfo{Peer: netip.MustParseAddrPort("10.0.0.1:1")}, proxy.ReasonNotTLS) }
		g.open("10.0.0.1", "")
		for range 10 { // a health check
			time.Sleep(10 * time.Second)
			plainHTTP()
			g.want("berlin connected 1/0")
		}
		g.live[0].PeerSilence = 22 * time.Second
		g.close(proxy.ReasonBackendClosed)
		time.Sleep(time.Minute)
		for _, reason := range []proxy.Reason{proxy.ReasonBadHello, proxy.ReasonNoRoute, proxy.ReasonBadCertificate, proxy.ReasonProtocolError} { // a scan
			plainHTTP()
			g.visit("10.0.0.1", "", 0, reason)
			g.want("berlin absent 0/0 peer_silent")
		}
		g.visit("10.0.0.1", "", 0, proxy.ReasonBackendClosed) // HTTPS without a certificate
		g.want("berlin absent 0/0 backend_hung_up_early")

		time.Sleep(time.Hour)
		for range 3 { // Receptor, with ws:// for wss://
			time.Sleep(5 * time.Second)
			plainHTTP()
		}
		g.want("berlin failing 0/0")
		g.open("10.0.0.1", "")
		g.want("berlin connected 1/1")
	})
}

func TestANodeThatGainsAnIDLeavesNoAbsentAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGateway(t)
		g.visit("10.0.0.1", "", time.Minute, proxy.ReasonPeerClosed)
		g.open("10.0.0.1", "").Site = "exec"
		g.want("exec connected 1/0")

		// This one's link ends before anyone has asked.
		g.visit("10.0.0.2", "", time.Minute, proxy.ReasonPeerClosed)
		g.visit("10.0.0.2", "brief", time.Minute, proxy.ReasonPeerClosed)
		g.want("brief absent 0/0", "exec connected 1/0")

		// Two links at once were two nodes, and only one is back.
		g = newGateway(t)
		g.open("10.0.0.3", "neighbour")
		g.visit("10.0.0.3", "", time.Minute, proxy.ReasonPeerReset)
		g.close(proxy.ReasonPeerReset)
		g.open("10.0.0.3", "neighbour")
		g.want("10.0.0.3 absent 0/0", "neighbour connected 1/1")
		wantRows(t, Merge([]List{g.list()}), "10.0.0.3 absent 0/0", "neighbour connected 1/1")

		replica := newGateway(t)
		g = newGateway(t)
		g.visit("10.0.0.4", "", time.Minute, proxy.ReasonPeerClosed)
		replica.open("10.0.0.4", "moved")
		wantRows(t, Merge([]List{g.list(), replica.list()}), "moved connected 1/0")
	})
}

func TestSharedAddressesAreSaidToBe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGateway(t, from("a", "10.0.0.1/32"), from("b", "10.0.0.1/32"), from("rest", "10.0.0.0/8"))
		g.open("10.0.0.1", "")
		wantNote(t, g.want("a failing 1/0", "b failing 1/0", "rest absent 0/0").Nodes[0], "only 1 of the 2 nodes")
		g.open("10.0.0.1", "")
		g.open("10.0.0.2", "")
		wantNote(t, g.want("a connected 2/0", "b connected 2/0", "rest connected 1/0").Nodes[0], "2 links share this address")
		for range 3 {
			time.Sleep(5 * time.Second)
			g.visit("10.0.0.2", "", 0, proxy.ReasonBackendClosed)
		}
		wantNote(t, g.list().Nodes[0], "another node at this address fails")
	})
}

func TestAnIDIsNotSpoiltByThoseWhoClaimIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGateway(t, config.Node{Name: "exec"})
		g.open("10.0.0.1", "exec")
		g.visit("10.0.0.2", "exec", 0, proxy.ReasonDuplicateNode)
		g.visit("10.0.0.3", "exec", 0, proxy.ReasonBadCertificate)
		g.open("10.0.0.4", "old").CertificateExpires = time.Now().Add(-time.Hour)
		g.close(proxy.ReasonBadCertificate)
		list := g.want("10.0.0.2 failing 0/0", "10.0.0.3 failing 0/0", "old failing 0/0 certificate_expired", "exec connected 1/0")
		wantNote(t, list.Nodes[0], "claims to be exec")

		time.Sleep(2 * time.Hour)
		g.open("10.0.0.9", "exec").CertificateExpires = time.Now().Add(48 * time.Hour)
		g.closeAt(0, proxy.ReasonReplaced)
		wantNote(t, g.want("exec connected 1/1").Nodes[0], "certificate expires")
	})
}

func TestScannersPushOutNoNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGateway(t, from("berlin", "10.0.0.1/32"))
		g.visit("10.0.0.1", "", 0, proxy.ReasonDenied)
		g.visit("10.0.0.2", "", time.Minute, proxy.ReasonPeerClosed)
		for range 2 {
			g.visit("10.0.0.3", "", 0, proxy.ReasonBackendClosed)
		}
		g.end(proxy.ConnInfo{Peer: netip.MustParseAddrPort("10.0.0.4:1")}, proxy.ReasonNotTLS)
		g.end(proxy.ConnInfo{Peer: netip.MustParseAddrPort("10.0.0.5:1"), SNI: "www"}, proxy.ReasonNoRoute)
		g.want("berlin failing 0/0", "10.0.0.2 absent 0/0", "10.0.0.3 failing 0/0 backend_hung_up_early")

		for i := range 2 * tiers[seenOnce].size {
			g.end(conn(fmt.Sprintf("2001:db8::%x", i), ""), proxy.ReasonBackendClosed)
		}
		list := g.list()
		if len(list.Nodes) != 3+tiers[seenOnce].size {
			t.Errorf("%d are kept", len(list.Nodes))
		}
		wantRows(t, list.Narrow(func(*Node) bool { return true }, 3),
			"berlin failing 0/0", "10.0.0.2 absent 0/0", "10.0.0.3 failing 0/0 backend_hung_up_early")
	})
}

func TestScannersThatStallPushOutNoNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGateway(t)
		g.visit("10.0.0.2", "", time.Minute, proxy.ReasonPeerClosed)
		for i := range tiers[joined].size + 1 {
			stalled := conn(fmt.Sprintf("2001:db8::%x", i), "")
			stalled.Started, stalled.PeerSilence = time.Now().Add(-time.Minute), time.Minute
			g.end(stalled, proxy.ReasonBackendClosed)
		}
		if list := g.list(); len(list.Nodes) != 1+tiers[joined].size || list.Nodes[0].Name != "10.0.0.2" {
			t.Errorf("%d are kept, and the first is %s", len(list.Nodes), list.Nodes[0].Name)
		}
	})
}

func TestHistoryFollowsReloadsAndUpgrades(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGateway(t)
		g.visit("10.0.0.1", "", time.Minute, proxy.ReasonPeerClosed)
		g.open("10.0.0.1", "")
		g.open("10.0.0.2", "relayed")
		expected := []config.Node{from("berlin", "10.0.0.1/32"), {Name: "never"}}
		g.Expect(expected)
		before := g.want("never absent 0/0", "berlin connected 1/1", "relayed connected 1/0")

		time.Sleep(time.Hour)
		successor := newGateway(t, expected...)
		must.Succeed(t, successor.Load(must.Get(g.Save(g.live))))
		successor.live = g.live[:1]
		after := successor.want("never absent 0/0", "relayed absent 0/0", "berlin connected 1/1")
		if !after.Nodes[0].Since.Equal(before.Nodes[0].Since) {
			t.Errorf("it has been absent since %s", after.Nodes[0].Since)
		}
		successor.Expect(nil)
		successor.want("relayed absent 0/0", "10.0.0.1 connected 1/1")
	})
}

func TestANodeIsAbsentOnlyIfNoReplicaHasIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		expected := []config.Node{{Name: "gone"}, {Name: "moved"}, from("nat-1", "10.9.9.9/32"), from("nat-2", "10.9.9.9/32")}
		a, b := newGateway(t, expected...), newGateway(t, expected...)
		a.visit("10.0.0.1", "moved", time.Minute, proxy.ReasonPeerClosed)
		b.open("10.0.0.1", "moved")
		b.visit("10.0.0.2", "gone", time.Minute, proxy.ReasonPeerReset)
		left := time.Now()
		a.visit("10.0.0.3", "", 0, proxy.ReasonBackendClosed)
		a.visit("10.0.0.3", "", 0, proxy.ReasonBackendClosed)
		b.visit("10.0.0.4", "", 0, proxy.ReasonNoBackend)
		a.open("10.0.0.4", "")
		a.open("10.9.9.9", "")
		b.open("10.9.9.9", "")
		young := newGateway(t, expected...)

		for _, order := range [][]*gateway{{a, b, young}, {young, b, a}} {
			var printed bytes.Buffer
			for _, g := range order {
				must.Succeed(t, json.NewEncoder(&printed).Encode(g.list()))
			}
			list := wantRows(t, Merge(must.Get(ReadLists(&printed))), "gone absent 0/0", "10.0.0.3 failing 0/0 backend_hung_up_early",
				"10.0.0.4 connected 1/0", "moved connected 1/1", "nat-1 connected 2/0", "nat-2 connected 2/0")
			if gone := list.Nodes[0]; list.Gateways != 3 || !gone.Since.Equal(left) || gone.LastReason != "peer_reset" {
				t.Errorf("got %+v of %d gateways", gone, list.Gateways)
			}
		}
	})
}

func TestOnlyWholeListsAreMerged(t *testing.T) {
	for input, want := range map[string]string{
		"": "no gateway has answered", "NODE STATE": "list 1 is not", `{"gateways":1,"nodes":[]} {"routes":[]}`: "list 2 is not",
		`{"gateways":1,"nodes":[],"counts":{"connected":1}}`: "was filtered",
	} {
		if _, err := ReadLists(strings.NewReader(input)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", input, err)
		}
	}
}

func FuzzStoredState(f *testing.F) {
	f.Add(`{"histories":[{"id":"a","address":"10.0.0.1","seen":"2999-01-01T00:00:00Z","failures":-1,"drops":["2020-01-01T00:00:00Z"]},{}]}`)
	f.Add(`{"gateways":1,"nodes":[{"name":"a","links":-1},{"name":"a","state":"failing"}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		g := newGateway(t, from("berlin", "10.0.0.0/8"))
		_ = g.Load([]byte(text))
		g.end(conn("10.0.0.1", ""), proxy.ReasonDenied)
		lists, _ := ReadLists(strings.NewReader(text))
		if !slices.ContainsFunc(Merge(append(lists, g.list())).Nodes, func(n Node) bool { return n.Name == "berlin" }) {
			t.Error("the expected node is not listed")
		}
	})
}

func BenchmarkListOf10000Nodes(b *testing.B) {
	registry, live := NewRegistry(), make([]proxy.ConnInfo, 10_000)
	for i := range live {
		live[i] = conn(fmt.Sprintf("2001:db8::%x", i), "")
		registry.Observe(proxy.Event{Conn: live[i], Time: time.Now()})
	}
	for b.Loop() {
		registry.List(live)
	}
}

func BenchmarkObserveAClose(b *testing.B) {
	registry := NewRegistry()
	event := proxy.Event{Conn: conn("10.0.0.1", ""), Time: time.Now(), Cause: proxy.CausePeerHungUpEarly}
	for b.Loop() {
		registry.Observe(event)
	}
}
