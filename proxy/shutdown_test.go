package proxy_test

import (
	"context"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

func TestALinkFromATunnelIsRefusedOnceTheServerHasStoppedAccepting(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h, tunnel := g.serve(), newHop(t)
		g.link(meshName, h)
		go func() { _ = g.Shutdown(context.Background()) }()
		testkit.Eventually(t, "it to stop accepting", func() bool { return !g.Accepting() })
		peer := dial(t, tunnel.addr)
		g.ServeConn(tunnel.accept(), "quic", "site-1")
		expectReset(t, peer)
		g.closed(proxy.ReasonShutdown).expect(t, "detail", "stopped accepting")
	})
}

func TestPeersThatWaitedForTheirRouteGoOnWithAllTheirBytes(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		g.config.RoutesPending = true
		g.apply()
		peer, unknown, impatient := g.greet(meshName), g.greet("unknown"), g.greet(meshName)
		g.waitHeld(3)
		send(t, peer, []byte("early"))
		impatient.Close()
		g.closed(proxy.ReasonPeerClosed).expect(t, "detail", "gave up")

		g.config.RoutesPending = false
		backend := g.serve().acceptHello(meshName)
		expect(t, backend, []byte("early"))
		converse(t, peer, backend)
		expectAlert(t, unknown, tlsutil.AlertUnrecognizedName)
	})
}
