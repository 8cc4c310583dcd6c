package relay

import (
	"testing"

	"github.com/meshgate/meshgate/proxy"
)

func TestARelayWhoseBackendIsItselfRefusesThePeer(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", echoing)
	g.block.BackendServerName = meshHost
	g.backends[meshHost] = []string{g.server.Addrs()[0].String()}
	g.apply()
	g.expectRefusal(g.peer("exec"), "", proxy.ReasonNoBackend, proxy.ErrLoop.Error())
	if dials := g.server.Stats().Routes[0].Dials.Count; dials != 1 {
		t.Errorf("one peer made %d dials", dials)
	}
}
