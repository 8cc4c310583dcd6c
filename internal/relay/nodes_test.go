package relay

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/gobwas/ws"
	"github.com/gorilla/websocket"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

// greeted opens a link on which the peer has had the greeting and said nothing.
func (g *gateway) greeted(peer testkit.Peer) (atPeer, atHop *testkit.Link) {
	g.t.Helper()
	peer.Silent = true
	atPeer, atHop = g.link(peer)
	greeting, err := atPeer.Receive()
	if node, _ := testkit.ClaimedNode(greeting); err != nil || node != "hop" {
		g.t.Fatalf("the greeting is %q, %v", greeting, err)
	}
	return atPeer, atHop
}

func TestNothingReachesTheHopBeforeTheClaim(t *testing.T) {
	eachBackend(t, manual, func(t *testing.T, g *gateway) {
		atPeer, atHop := g.greeted(g.peer("first", "second"))
		for _, early := range []string{"\x00data", "\x02{}", "\x03[]", "\x01{", "\x01" + `{"ForwardingNode":"first","UpdateEpoch":"x"}`} {
			must.Succeed(t, atPeer.Send([]byte(early)))
		}
		claim := testkit.RouteUpdate("second")
		must.Succeed(t, atPeer.Send(claim))
		expect(t, atHop, claim)
		if node := g.server.Connections()[0].Node; node != "second" {
			t.Errorf("the connection is named %q", node)
		}
		passedOn := []byte("\x01" + `{"NodeID":"far away","ForwardingNode":"second"}`)
		must.Succeed(t, atPeer.Send(passedOn))
		expect(t, atHop, passedOn)

		must.Succeed(t, atPeer.Send(testkit.RouteUpdate("first")))
		expectClose(t, atPeer, websocket.ClosePolicyViolation)
		expectClose(t, atHop, websocket.CloseGoingAway)
		g.waitClosed(proxy.ReasonNodeMismatch, 1)
	})
}

func TestFalseClaimsAreRefused(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", manual)
	victim, victimHop := g.link(g.peer("victim"))
	claims := []string{
		`{"NodeID":"exec","ForwardingNode":"victim"}`,
		`{"ForwardingNode":"exec","ForwardingNode":"victim"}`,
		`{"ForwardingNode":"exec","forwardingNODE":"victim"}`,
		`{"ForwardingNode":"exec","\u0046orwardingNode":"victim"}`,
		`{"ForwardingNode":"EXEC"}`,
		`{"NodeID":"exec"}`,
		`{"ForwardingNode":"` + strings.Repeat("é", 5000) + `"}`,
	}
	for _, claim := range claims {
		for _, kind := range []int{websocket.BinaryMessage, websocket.TextMessage} {
			atPeer, atHop := g.greeted(g.peer("exec"))
			must.Succeed(t, atPeer.WS.WriteMessage(kind, []byte("\x01"+claim)))
			if text := expectClose(t, atPeer, websocket.ClosePolicyViolation); !strings.HasPrefix(text, "node_mismatch: ") {
				t.Errorf("%.60s: the text is %q", claim, text)
			}
			expectClose(t, atHop, websocket.CloseGoingAway)
		}
	}
	g.waitClosed(proxy.ReasonNodeMismatch, uint64(2*len(claims)))
	must.Succeed(t, victim.Send([]byte("\x00unharmed")))
	expect(t, victimHop, []byte("\x00unharmed"))
}

func TestPeerThatCanBeNoAllowedNodeNeverMeetsTheHop(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", echoing)
	g.block.AllowNodes, g.block.DenyNodes = []string{"exec-*"}, []string{"exec-7"}
	g.apply()
	for _, nodes := range [][]string{{"exec-7"}, {"other"}, {"other", "exec-7"}, nil} {
		peer := g.peer(nodes...)
		peer.Silent = true
		expectClose(t, peer.Connect(t), websocket.ClosePolicyViolation)
	}
	g.waitClosed(proxy.ReasonNodeDenied, 3)
	g.waitClosed(proxy.ReasonNodeMismatch, 1)
	if g.hop.Links() > 0 {
		t.Error("the hop was dialled")
	}
}

func TestRulesApplyToTheClaimedNode(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", manual)
	g.block.DenyNodes, g.block.AllowUnauthenticated = []string{"denied"}, true
	g.apply()
	for _, peer := range []testkit.Peer{g.peer("allowed", "denied"), g.plainPeer("")} {
		atPeer, atHop := g.greeted(peer)
		must.Succeed(t, atPeer.Send([]byte("\x00early")))
		must.Succeed(t, atPeer.Send(testkit.RouteUpdate("denied")))
		expectClose(t, atPeer, websocket.ClosePolicyViolation)
		expectClose(t, atHop, websocket.CloseGoingAway)
	}
	g.waitClosed(proxy.ReasonNodeDenied, 2)
	g.link(g.peer("allowed", "denied"))
}

func TestReloadAppliesRulesToLiveConnections(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", manual)
	g.block.AllowUnauthenticated = true
	g.apply()
	kept, keptHop := g.link(g.peer("kept"))
	denied, deniedHop := g.link(g.peer("denied"))
	anonymous, _ := g.link(g.plainPeer("anonymous"))
	unclaimed, unclaimedHop := g.greeted(g.peer("kept-2", "denied"))

	abandoned := g.block
	abandoned.DenyNodes = []string{"*"}
	_, _, err := g.relay.Prepare(map[string]config.Relay{meshHost: abandoned})
	must.Succeed(t, err)
	g.apply()
	g.block.DenyNodes, g.block.AllowUnauthenticated = []string{"denied"}, false
	g.apply()

	expectClose(t, denied, websocket.ClosePolicyViolation)
	expectClose(t, deniedHop, websocket.CloseGoingAway)
	expectClose(t, anonymous, websocket.ClosePolicyViolation)
	must.Succeed(t, unclaimed.Send(testkit.RouteUpdate("denied")))
	expectClose(t, unclaimedHop, websocket.CloseGoingAway)
	g.waitClosed(proxy.ReasonNodeDenied, 2)
	must.Succeed(t, kept.Send([]byte("\x00kept")))
	expect(t, keptHop, []byte("\x00kept"))
}

func TestRedialReplacesTheStaleLinkAcrossAReload(t *testing.T) {
	eachBackend(t, echoing, func(t *testing.T, g *gateway) {
		stale := g.peer("exec").Connect(t)
		must.Succeed(t, stale.Echo(1))
		g.apply()

		// What follows the claim in one write must survive the wait for the hop.
		peer := g.peer("exec")
		peer.Silent = true
		fresh := peer.Connect(t)
		_, err := fresh.Receive()
		must.Succeed(t, err)
		_, err = fresh.Conn.Write(slices.Concat(clientFrame(ws.OpBinary, true, string(testkit.RouteUpdate("exec"))),
			clientFrame(ws.OpBinary, true, "\x00one"), clientFrame(ws.OpBinary, false, "\x00t")))
		must.Succeed(t, err)
		_, err = fresh.Conn.Write(clientFrame(ws.OpContinuation, true, "wo"))
		must.Succeed(t, err)
		expect(t, fresh, []byte("\x00one"))
		expect(t, fresh, []byte("\x00two"))
		if text := expectClose(t, stale, websocket.CloseGoingAway); text != "replaced" {
			t.Errorf("the text is %q", text)
		}
		g.waitClosed(proxy.ReasonReplaced, 1)
	})
}

func TestStaleLinkIsReplacedWhileItsPeerTakesNothing(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "ws", manual)
	_, staleHop := g.link(g.peer("exec"))
	flood(t, staleHop, ws.MustCompileFrame(ws.NewBinaryFrame(testkit.DataMessage(16000))))
	// A node redials if it is refused, as it is while the stale peer's kernel still makes room.
	testkit.Eventually(t, "the redial to reach the hop", func() bool {
		atPeer, atHop := g.greeted(g.peer("exec"))
		must.Succeed(t, atPeer.Send(testkit.RouteUpdate("exec")))
		_, err := atHop.Receive()
		return err == nil
	})
	expectClose(t, staleHop, websocket.CloseGoingAway)
	g.waitClosed(proxy.ReasonReplaced, 1)
}

// expectDuplicate requires a new link of the node to be refused.
func (g *gateway) expectDuplicate(node string) {
	g.t.Helper()
	clone, atHop := g.greeted(g.peer(node))
	must.Succeed(g.t, clone.Send(testkit.RouteUpdate(node)))
	if text := expectClose(g.t, clone, websocket.ClosePolicyViolation); !strings.Contains(text, "duplicate node ID") {
		g.t.Errorf("the text is %q", text)
	}
	expectClose(g.t, atHop, websocket.CloseGoingAway)
}

func TestCloneIsRefusedWhileTheOlderLinkAnswers(t *testing.T) {
	eachBackend(t, manual, func(t *testing.T, g *gateway) {
		atPeer, atHop := g.link(g.peer("exec"))
		received := make(chan error, 1)
		go func() { // A read answers pings.
			_, err := atPeer.Receive()
			received <- err
		}()
		for range 3 {
			g.expectDuplicate("exec")
		}
		must.Succeed(t, atHop.Send([]byte("\x00unharmed")))
		must.Succeed(t, <-received)
		g.waitClosed(proxy.ReasonDuplicateNode, 3)
	})
}

func TestReplacementThatClosesAtOnceIsStillHeard(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", manual)
	g.link(g.peer("exec")) // Its hop never lets go, so the next one has to wait.
	brief, atHop := g.greeted(g.peer("exec"))
	claim := testkit.RouteUpdate("exec")
	must.Succeed(t, errors.Join(brief.Send(claim), brief.Send([]byte("\x00last")), brief.Close()))
	expect(t, atHop, claim)
	expect(t, atHop, []byte("\x00last"))
}

func TestWhoMayReplaceWhom(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", echoing)
	g.block.AllowUnauthenticated = true
	g.backends[otherHost] = []string{g.startHop(echoing).Addr}
	g.apply()
	first := g.peer("exec").Connect(t)
	must.Succeed(t, first.Echo(1))

	unproven := g.plainPeer("exec").Connect(t)
	expect(t, unproven, []byte("\x03[]")) // the hop's own refusal
	expectClose(t, unproven, websocket.CloseGoingAway)
	elsewhere := g.peer("exec")
	elsewhere.Host = otherHost
	must.Succeed(t, elsewhere.Connect(t).Echo(1))
	must.Succeed(t, first.Echo(1))

	g.backends[otherHost] = g.backends[meshHost]
	g.apply()
	must.Succeed(t, elsewhere.Connect(t).Echo(1))
	g.waitClosed(proxy.ReasonReplaced, 2)
}

func TestRulesFollowAConnectionToItsNewRoute(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", manual)
	g.backends = map[string][]string{"*": {g.hop.Addr}}
	g.apply()
	denied, _ := g.link(g.peer("denied"))
	kept, keptHop := g.link(g.peer("kept"))
	g.backends, g.block.DenyNodes = map[string][]string{meshHost: {g.hop.Addr}}, []string{"denied"}
	g.apply()
	expectClose(t, denied, websocket.ClosePolicyViolation)
	must.Succeed(t, kept.Send([]byte("\x00kept")))
	expect(t, keptHop, []byte("\x00kept"))
}

func TestPeerDeniedWhileHeldGetsNoGreeting(t *testing.T) {
	eachBackend(t, echoing, func(t *testing.T, g *gateway) {
		address := testkit.FreeAddr(t)
		g.backends[meshHost] = []string{address}
		g.apply()
		peer := g.peer("exec")
		peer.Silent = true
		link := g.whileHeld(peer, func() {
			g.block.DenyNodes = []string{"exec"}
			g.apply()
			g.startHop(testkit.HopOptions{Address: address})
		})
		expectClose(t, link, websocket.ClosePolicyViolation)
	})
}
