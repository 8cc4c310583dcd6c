package testkit

import (
	"cmp"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// Mesh is a real Receptor mesh whose set-up errors fail the test.
type Mesh struct {
	*mesh.Mesh
	// CA issues certificates that the mesh trusts.
	CA *CA
	t  testing.TB
}

// StartMesh starts a real hop and control node, or skips without receptor or under -short.
func StartMesh(t testing.TB, options mesh.Options) *Mesh {
	t.Helper()
	Slow(t)
	options.Receptor = Program(t, cmp.Or(options.Receptor, "receptor"))
	started, err := mesh.Start(options)
	must.Succeed(t, err)
	t.Cleanup(func() {
		defer started.Close()
		if t.Failed() {
			for _, node := range started.Nodes {
				t.Logf("the log of node %s ended with:\n%s", node.ID, process.Tail(node.Log()))
			}
		}
	})
	return &Mesh{Mesh: started, CA: &CA{CA: started.CA, t: t}, t: t}
}

// StartAWXMesh is StartMesh with nodes that run playbooks. It also needs ansible-runner.
func StartAWXMesh(t testing.TB, options mesh.Options) *Mesh {
	t.Helper()
	options.Runner = Program(t, "ansible-runner")
	return StartMesh(t, options)
}

// Transmit packs a playbook for [mesh.Node.RunPlaybook].
func (m *Mesh) Transmit(playbook mesh.Playbook) *mesh.Payload {
	m.t.Helper()
	payload, err := m.Mesh.Transmit(playbook)
	must.Succeed(m.t, err)
	return payload
}

// StartNode starts a node, which may or may not get into the mesh.
func (m *Mesh) StartNode(options mesh.NodeOptions) *mesh.Node {
	m.t.Helper()
	node, err := m.Mesh.StartNode(options)
	must.Succeed(m.t, err)
	return node
}

// Join starts a node and waits until it answers the control node's ping.
func (m *Mesh) Join(options mesh.NodeOptions) *mesh.Node {
	m.t.Helper()
	node := m.StartNode(options)
	must.Succeed(m.t, m.WaitPing(node.ID))
	return node
}
