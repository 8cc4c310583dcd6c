package e2e

import (
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestAWXsJobsAndHealthChecksPassWithEachReceptor(t *testing.T) {
	t.Parallel()
	for _, receptor := range []string{"receptor", "receptor-1.5"} {
		t.Run(receptor, func(t *testing.T) {
			t.Parallel()
			m := testkit.StartAWXMesh(t, mesh.Options{Receptor: receptor})
			gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Args: []string{"--route", "*=" + m.HopAddr(mesh.WSS)}})
			node := m.Join(mesh.NodeOptions{Peer: "wss://" + gateway.Addr()})
			must.Succeed(t, m.Control.CheckHealth(node, time.Minute))

			var jobs errgroup.Group
			for _, playbook := range []mesh.Playbook{mesh.Printing(2 * time.Second), mesh.Silent(2 * time.Second), {Hosts: 3, Files: 1 << 20}} {
				payload := m.Transmit(playbook)
				jobs.Go(func() error { return m.Control.RunPlaybook(node, payload, time.Minute) })
			}
			must.Succeed(t, jobs.Wait())
			if links := node.Links(); links != 1 {
				t.Errorf("the node made %d links", links)
			}
		})
	}
}
