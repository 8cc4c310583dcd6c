package e2e

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/receptor"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

// startRelayMesh puts a relay before a real hop, and returns the URL that a node dials.
func startRelayMesh(t *testing.T, front, back mesh.Protocol) (m *testkit.Mesh, gateway *testkit.Gateway, url string) {
	t.Parallel()
	var options mesh.Options
	if back != mesh.WSS {
		options.Listeners = []mesh.Protocol{back}
	}
	m = testkit.StartMesh(t, options)
	// As in the manual, the relay's own certificate has no node ID.
	files := testkit.CertFiles(t, m.CA.Issue(pki.Request{CommonName: "relay", Hosts: []string{relayHost}}))
	extra := fmt.Sprintf("backend_protocol: %s, allow_unauthenticated: %t", back, front == mesh.WS)
	gateway = testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: relayConfig(files, m.HopAddr(back), extra)})
	address := gateway.Addr()
	if front == mesh.WS {
		address = gateway.AddrOf("ws")
	}
	_, port, _ := net.SplitHostPort(address)
	return m, gateway, fmt.Sprintf("%s://%s:%s", front, relayHost, port)
}

func TestRelayCarriesARealJob(t *testing.T) {
	t.Parallel()
	for legs, size := range map[[2]mesh.Protocol]int64{
		{mesh.WSS, mesh.WSS}: 20 << 20, {mesh.WS, mesh.WSS}: 20 << 20, {mesh.WSS, mesh.TCP}: 20 << 20,
		{mesh.WSS, mesh.TLS}: 1 << 20, {mesh.WSS, mesh.WS}: 1 << 20,
	} {
		t.Run(fmt.Sprintf("%s to %s", legs[0], legs[1]), func(t *testing.T) {
			m, gateway, url := startRelayMesh(t, legs[0], legs[1])
			exec := m.Join(mesh.NodeOptions{Peer: url, ExtraHeader: "X-Site:lab"})
			if err := m.RunJob(exec, size); err != nil || exec.Links() != 1 {
				t.Fatalf("%v, over %d links", err, exec.Links())
			}
			exec.Stop()
			gateway.WaitLog("connection closed", "node", "exec")
		})
	}
}

func TestRelayCarriesALargeRouteUpdate(t *testing.T) {
	t.Parallel()
	for _, back := range []mesh.Protocol{mesh.WSS, mesh.TCP} {
		t.Run(string(back), func(t *testing.T) {
			m, _, url := startRelayMesh(t, mesh.WSS, back)
			listener := testkit.FreeAddr(t)
			_, port, _ := net.SplitHostPort(listener)
			m.Join(mesh.NodeOptions{Peer: url, Config: "- ws-listener: {bindaddr: 127.0.0.1, port: " + port + "}\n"})
			observer := testkit.Peer{Address: m.HopAddr(mesh.WSS), Cert: m.CA.Node("observer")}.Connect(t)

			// Neighbours with long names make the node's update outgrow one fragment.
			const neighbours = 6
			for i := range neighbours {
				testkit.Peer{Address: listener, NodeID: fmt.Sprint(i, strings.Repeat("n", 1000))}.Connect(t)
			}
			for {
				message, err := observer.Receive()
				if err != nil {
					t.Fatal(err)
				}
				if update, _ := receptor.ParseRouteUpdate(message); update.NodeID == "exec" && len(update.Connections) > neighbours {
					return // The hop could parse it, and passed it on.
				}
			}
		})
	}
}

func TestRelayRefusesARealNodeWithAnothersCertificate(t *testing.T) {
	m, gateway, url := startRelayMesh(t, mesh.WSS, mesh.WSS)
	impostor := m.StartNode(mesh.NodeOptions{ID: "victim", Peer: url, Cert: m.CA.Node("exec")})
	if line := gateway.WaitClosed("node_mismatch"); !strings.Contains(line.Text("detail"), "victim") {
		t.Errorf("the close line is %s", line)
	}
	if err := impostor.WaitLog("node_mismatch"); err != nil {
		t.Error(err)
	}
	if strings.Contains(m.Hop.Log(), "victim") {
		t.Errorf("the hop heard of the impostor:\n%s", m.Hop.Log())
	}
}

func TestRelaySparesARealNodeTheLockout(t *testing.T) {
	m, gateway, url := startRelayMesh(t, mesh.WSS, mesh.WSS)
	testkit.Peer{Address: gateway.Addr(), Host: relayHost, Cert: m.CA.Node("exec")}.Connect(t)
	if err := m.Hop.WaitLog("Connection established with exec"); err != nil {
		t.Fatal(err)
	}
	exec := m.Join(mesh.NodeOptions{Peer: url})
	gateway.WaitLog("connection closed", "reason", "replaced", "node", "exec")
	if exec.Links() != 1 || strings.Contains(m.Hop.Log(), "already connected") {
		t.Errorf("the node needed %d links; the hop logged:\n%s", exec.Links(), m.Hop.Log())
	}
}
