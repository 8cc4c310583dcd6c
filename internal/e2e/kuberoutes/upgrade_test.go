package kuberoutes

import (
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/kubetest"
)

func testReloadAndUpgrade(t *testing.T, cluster *kubetest.Cluster) {
	s := newSite(t, cluster, "upgraded")
	s.addHop("hop")
	s.apply(namedMeshIngress("hop", "none"))
	// With no drain, a route that was missing for an instant would cut its link.
	s.gateway = testkit.StartGatewayWith(t, testkit.GatewayOptions{Args: s.flags(), Config: "timeouts: {drain: 0s}"})
	link := s.connect("hop", mesh)
	for _, command := range []string{"reload", "upgrade", "reload"} {
		if result := s.gateway.Control(command); result.Code != 0 {
			t.Fatal(result)
		}
		s.echo(link)
	}
	s.addHop("later")
	s.apply(namedMeshIngress("later", "none"))
	s.connect("later", mesh)
	s.echo(link)
}
