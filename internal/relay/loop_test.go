package relay

import (
	"slices"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/proxy"
)

func TestARelayWhoseBackendIsItselfRefusesThePeer(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", echoing)
	g.block.BackendServerName = meshHost
	g.backends[meshHost] = []string{g.server.Addrs()[0].String()}
	g.apply()
	if _, err := g.peer("exec").Dial(); err == nil {
		t.Fatal("the peer was let in")
	}
	g.waitClosed(proxy.ReasonNoBackend, 2) // The peer's connection, and the relay's own.
	testkit.Eventually(t, "a refusal that names the loop", func() bool {
		return slices.ContainsFunc(g.server.Stats().Refusals, func(r proxy.Refusal) bool {
			return strings.Contains(r.CloseError.Detail, proxy.ErrLoop.Error())
		})
	})
	if dials := g.server.Stats().Routes[0].Dials.Count; dials != 1 {
		t.Errorf("one peer made %d dials", dials)
	}
}
