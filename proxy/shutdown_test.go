package proxy_test

import (
	"testing"

	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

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
