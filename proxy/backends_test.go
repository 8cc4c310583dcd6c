package proxy_test

import (
	"net"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

func TestFailoverAndBack(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		firstAddr, second := testkit.FreeAddr(t), newHop(t)
		g.apply(routeTo(meshName, firstAddr, second.addr))
		peer, backend := g.link(meshName, second)
		if b := g.route(meshName).Backends; b[0].Up || b[0].LastError == "" || !b[1].Up {
			t.Fatalf("the backends are %+v", b)
		}
		if len(g.log.find("backend down", "backend", firstAddr)) != 1 || len(g.log.find("backend down", "route", meshName)) != 1 {
			t.Error("the log does not name the route and the backend")
		}

		first := hopAt(t, firstAddr)
		testkit.Eventually(t, "the first backend to be up", func() bool { return g.route(meshName).Backends[0].Up })
		g.greet(meshName)
		first.acceptHello(meshName)
		converse(t, peer, backend)
	})
}

func TestAHealthyBackendIsNeverProbed(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, g *gateway) {
		h := g.serve()
		g.link(meshName, h)
		time.Sleep(time.Second)
		h.expectNobody()
	})
}

func TestLeastConnections(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		a, b := newHop(t), newHop(t)
		g.apply(proxy.Route{Host: meshName, Backends: []string{a.addr, b.addr}, LeastConnections: true})
		g.link(meshName, a)
		peer, _ := g.link(meshName, b)
		reset(peer)
		g.waitConnections(1)
		g.link(meshName, b)
		g.link(meshName, a)
	})
}

func TestABackendGivenByName(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h := newHop(t)
		_, port, _ := net.SplitHostPort(h.addr)
		g.apply(routeTo(meshName, "localhost:"+port))
		g.link(meshName, h)
		g.link(meshName, h)
	})
}

func TestHeldPeersAttachWhenTheHopReturns(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		address := testkit.FreeAddr(t)
		g.apply(routeTo(meshName, address))
		peers := []*net.TCPConn{g.greet(meshName), g.greet(meshName), g.greet(meshName)}
		g.waitHeld(3)
		if held := g.route(meshName).Held; held != 3 {
			t.Errorf("%d are counted as held", held)
		}
		send(t, peers[0], []byte("more"))
		send(t, peers[1], []byte("more"))
		send(t, peers[2], []byte("more"))

		h := hopAt(t, address)
		for range peers {
			backend := h.acceptHello(meshName)
			expect(t, backend, []byte("more"))
			send(t, backend, []byte("back"))
		}
		for _, peer := range peers {
			expect(t, peer, []byte("back"))
		}
		if held := g.route(meshName).Held; held != 0 {
			t.Errorf("%d are still counted as held", held)
		}
	})
}

func TestAHeldPeerAttachesToANewBackend(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		g.apply(routeTo(meshName))
		peer := g.greet(meshName)
		g.waitHeld(1)
		converse(t, peer, g.serve().acceptHello(meshName))
	})
}

func TestANewPeerDialsABackendThatIsDown(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		address := testkit.FreeAddr(t)
		g.config.Timeouts.BackendWait = 0
		g.apply(routeTo(meshName, address))
		expectAlert(t, g.greet(meshName), tlsutil.AlertInternalError)
		g.closed(proxy.ReasonNoBackend).expect(t, "detail", meshName, address, "refused")

		h := hopAt(t, address)
		converse(t, g.greet(meshName), h.acceptHello(meshName))
	})
}

func TestAHeldPeerIsRefusedAfterBackendWait(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		g.config.Timeouts.BackendWait = brief
		g.apply(routeTo(meshName, testkit.FreeAddr(t)))
		began := time.Now()
		expectAlert(t, g.greet(meshName), tlsutil.AlertInternalError)
		if waited := time.Since(began); waited < brief {
			t.Errorf("it was refused after %s", waited)
		}
		g.closed(proxy.ReasonNoBackend)
	})
}

func TestAHeldPeerThatGivesUpIsNoticed(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		g.apply(routeTo(meshName, testkit.FreeAddr(t)))
		closing, resetting := g.greet(meshName), g.greet(meshName)
		g.waitHeld(2)
		closing.Close()
		reset(resetting)
		g.closed(proxy.ReasonPeerClosed)
		g.closed(proxy.ReasonPeerReset)
		g.waitConnections(0)
		if held := g.route(meshName).Held; held != 0 {
			t.Errorf("%d are still counted as held", held)
		}
	})
}

func TestHeldPeersLeaveRoomForOtherRoutes(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h := newHop(t)
		g.config.Limits.MaxConnections = 10
		g.apply(routeTo(meshName), routeTo("other.example.com", h.addr))
		for range 9 {
			g.greet(meshName)
		}
		g.waitHeld(9)
		expectAlert(t, g.greet(meshName), tlsutil.AlertInternalError)
		g.closed(proxy.ReasonOverLimit).expect(t, "detail", "held")
		g.link("other.example.com", h)
	})
}
