package nodes

import (
	"fmt"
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

func behindOneNetwork(count int) (expected []config.Node) {
	for i := range count {
		expected = append(expected, from(fmt.Sprint("exec-", i), "10.0.0.0/8"))
	}
	return expected
}

func TestACloseCostsTheSameHoweverManyNodesShareItsNetwork(t *testing.T) {
	cost := func(nodes int) (allocations float64, saved int) {
		registry := NewRegistry()
		registry.Expect(behindOneNetwork(nodes))
		event := proxy.Event{Conn: conn("10.0.0.1", ""), Time: time.Now()}
		allocations = testing.AllocsPerRun(20, func() { registry.Observe(event) })
		return allocations, strings.Count(string(must.Get(registry.Save(nil))), "10.0.0.1")
	}
	alone, _ := cost(1)
	if crowded, saved := cost(1000); crowded > alone || saved != 1 {
		t.Errorf("a close takes %.0f allocations, against %.0f for one node, and is saved %d times", crowded, alone, saved)
	}
}

func TestNodesThatShareANetworkShareItsHistory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGateway(t, behindOneNetwork(3)...)
		for range 3 {
			g.open("10.0.0.1", "")
		}
		time.Sleep(time.Minute)
		for range 3 {
			g.close(proxy.ReasonPeerReset)
		}
		successor := newGateway(t, behindOneNetwork(3)...)
		must.Succeed(t, successor.Load(must.Get(g.Save(nil))))
		list := successor.want("exec-0 absent 0/0", "exec-1 absent 0/0", "exec-2 absent 0/0")
		if n := list.Nodes[2]; n.LastReason != "peer_reset" || n.Flapping || !n.Expected {
			t.Errorf("each has lost one link, but got %+v", n)
		}

		// One that comes with an ID is no longer awaited at the address.
		successor.open("10.0.0.1", "exec-0")
		successor.open("10.0.0.1", "")
		wantNote(t, successor.want("exec-1 failing 1/1", "exec-2 failing 1/1", "exec-0 connected 1/0").Nodes[0], "only 1 of the 2")
	})
}

func TestAHopThatRestartsIsNamedAndItsNodesAreNot(t *testing.T) {
	for name, end := range map[string]func(*gateway){
		"killed": func(g *gateway) { g.close(proxy.ReasonBackendReset) },
		"vanished": func(g *gateway) {
			g.live[len(g.live)-1].BackendSilence = 22 * time.Second
			g.close(proxy.ReasonPeerClosed)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := newGateway(t)
				for range 3 {
					for i := range 30 {
						g.open(fmt.Sprint("10.0.0.", i), "").Backend = "hop:27199"
					}
					time.Sleep(5 * time.Second)
					for range 30 {
						end(g)
					}
				}
				successor := newGateway(t)
				must.Succeed(t, successor.Load(must.Get(g.Save(nil))))
				for _, list := range []List{g.list(), successor.list(), Merge([]List{g.list(), successor.list()})} {
					if list.Counts.Flapping != 0 || !slices.Equal(list.Hops, []Hop{{Address: "hop:27199", RecentDrops: 3, Flapping: true}}) {
						t.Errorf("%d nodes flap, and the hops are %+v", list.Counts.Flapping, list.Hops)
					}
				}
				time.Sleep(flapWindow)
				if hops := g.list().Hops; len(hops) != 0 {
					t.Errorf("got %+v", hops)
				}
			})
		})
	}
}

func TestAHopIsNotBlamedForItsNodes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGateway(t)
		for range 3 {
			for i := range 3 {
				g.open(fmt.Sprint("10.0.0.", i), "").Backend = "hop:27199"
			}
			time.Sleep(time.Minute)
			g.live[1].PeerSilence, g.live[2].PeerSilence = 22*time.Second, 22*time.Second
			for range 3 {
				g.close(proxy.ReasonBackendClosed)
			}
		}
		if list := g.list(); list.Counts.Flapping != 3 || len(list.Hops) != 0 {
			t.Errorf("%d nodes flap, and the hops are %+v", list.Counts.Flapping, list.Hops)
		}
	})
}

func TestTheFixForALoneNodeNamesTheSideThatEndsItsLinks(t *testing.T) {
	for reason, want := range map[proxy.Reason]string{proxy.ReasonBackendClosed: fixDroppedByHop, proxy.ReasonPeerReset: fixFlapping} {
		synctest.Test(t, func(t *testing.T) {
			g := newGateway(t)
			for range flapDrops {
				g.visit("10.0.0.1", "exec", time.Minute, reason)
			}
			if got := g.list().Nodes[0].Fix; got != want {
				t.Errorf("%s: the fix is %q", reason, got)
			}
		})
	}
}

func TestTheDoctorLeavesNoMark(t *testing.T) {
	visited := func(t *testing.T) *gateway {
		g := newGateway(t)
		g.visit("10.0.0.1", "exec", time.Minute, proxy.ReasonPeerReset)
		g.open("10.0.0.1", "exec")
		time.Sleep(time.Minute)
		g.visit("10.0.0.1", "exec", 0, proxy.ReasonPeerClosed)
		g.visit("10.0.0.1", "exec", 0, proxy.ReasonPeerClosed)
		time.Sleep(time.Second)
		return g
	}
	synctest.Test(t, func(t *testing.T) {
		g := visited(t)
		if n := g.want("exec connected 1/1").Nodes[0]; n.LastReason != "peer_reset" {
			t.Errorf("the end of its last link is lost: %+v", n)
		}
		successor := newGateway(t)
		must.Succeed(t, successor.Load(must.Get(g.Save(g.live))))
		successor.want("exec absent 0/0")

		g = visited(t)
		time.Sleep(25 * time.Second)
		g.live[0].PeerSilence = 25 * time.Second
		g.want("exec absent 0/1 peer_silent")

		// These dials are the node's own, as they go on after its link fell silent.
		g.visit("10.0.0.1", "exec", 0, proxy.ReasonBackendClosed)
		g.want("exec failing 0/1 backend_hung_up_early")
	})
}

func TestAPassingClientIsNoTrouble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGateway(t, from("berlin", "10.0.0.1/32"))
		for _, address := range []string{"10.0.0.1", "10.0.0.2"} {
			g.visit(address, "", 3*time.Second, proxy.ReasonPeerClosed)
		}
		g.visit("10.0.0.3", "", time.Minute, proxy.ReasonPeerClosed)
		stalled := g.open("10.0.0.4", "")
		time.Sleep(25 * time.Second)
		stalled.PeerSilence = 25 * time.Second
		for _, list := range []List{g.list(), Merge([]List{g.list(), newGateway(t).list()})} {
			wantRows(t, list.Narrow(func(n *Node) bool { return n.Trouble }, 0), "10.0.0.3 absent 0/0", "berlin absent 0/0")
		}
	})
}

func TestANodeIsNotBlamedForABackendThatNeverSpoke(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGateway(t)
		for range 2 {
			g.open("10.0.0.1", "").BytesToPeer = 0
			g.close(proxy.ReasonBackendClosed)
		}
		if n := g.want("10.0.0.1 failing 0/0 no_backend").Nodes[0]; strings.Contains(n.Fix, "certificate") {
			t.Errorf("the fix is %q", n.Fix)
		}
	})
}

func TestAddressesLeadToConfiguredNames(t *testing.T) {
	g := newGateway(t, from("a", "10.0.0.1/32"), from("b", "10.0.0.1/32"), from("rest", "10.0.0.0/8"))
	list := g.list()
	isB := list.From(func(name string) bool { return name == "b" })
	for text, want := range map[string]string{"10.0.0.1": "a b", "::ffff:10.0.0.2": "rest", "192.0.2.1": ""} {
		address := netip.MustParseAddr(text)
		if got := strings.Join(list.NamesAt(address), " "); got != want || isB(address) != (want == "a b") {
			t.Errorf("%s: got %q and %t", text, got, isB(address))
		}
	}
}

func BenchmarkListOf1000NodesOnOneNetwork(b *testing.B) {
	registry := NewRegistry()
	registry.Expect(behindOneNetwork(1000))
	live := slices.Repeat([]proxy.ConnInfo{conn("10.0.0.1", "")}, 1000)
	for b.Loop() {
		for i := range live {
			registry.Observe(proxy.Event{Conn: live[i], Time: time.Now()})
		}
		registry.List(live)
	}
}
