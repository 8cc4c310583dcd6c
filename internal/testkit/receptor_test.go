package testkit

import (
	"net"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestRealMeshRunsJobsWithNoGateway(t *testing.T) {
	t.Parallel()
	m := StartMesh(t, mesh.Options{Listeners: []mesh.Protocol{mesh.TLS}})
	node := m.Join(mesh.NodeOptions{Peer: "tls://" + m.HopAddr(mesh.TLS)})
	must.Succeed(t, m.RunJob(node, 1<<20))

	job, err := m.StartJob(node)
	must.Succeed(t, err)
	for _, want := range []int64{100_000, 200_000} {
		must.Succeed(t, job.Send(100_000))
		if got := job.Received(); got != want {
			t.Errorf("the node has %d bytes, want %d", got, want)
		}
	}
	must.Succeed(t, job.Finish())
	if node.Links() != 1 {
		t.Errorf("the node made %d links", node.Links())
	}
}

func TestNamespacesHaveOnlyTheirOwnDevices(t *testing.T) {
	t.Parallel()
	if !InNamespace(t) {
		return
	}
	site := NewNamespace(t)
	OwnNamespace(t).Connect(site, "wan", "10.0.0.1/24", "10.0.0.2/24")
	if addresses := site.Run("ip", "address"); !strings.Contains(addresses, "10.0.0.2/24") || strings.Contains(addresses, "10.0.0.1/") {
		t.Errorf("the site has:\n%s", addresses)
	}
	listener, err := net.Listen("tcp", "10.0.0.1:0")
	must.Succeed(t, err)
	listener.Close()
}
