package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

func TestTroubleshootingPageQuotesWhatReceptorLogs(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(filepath.Join(testkit.Root(t), "docs", "troubleshooting.md"))
	if err != nil {
		t.Fatal(err)
	}
	m := testkit.StartMesh(t, mesh.Options{HopOnly: true, Listeners: []mesh.Protocol{mesh.WS}})
	hop, other := m.HopAddr(mesh.WSS), testkit.NewCA(t, "other CA")
	through := func(route string) string {
		config := "timeouts: {backend_wait: 0s}\nroutes: [{" + route + "}]"
		return "wss://" + testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: config}).Addr()
	}
	route := fmt.Sprintf("host: '*', backends: [%q]", hop)
	open := through(route)
	expired := m.CA.Issue(pki.Request{NodeIDs: []string{"exec"}, NotAfter: time.Now().Add(-time.Hour)})

	for _, test := range []struct {
		node              mesh.NodeOptions
		nodeLogs, hopLogs string
	}{
		{mesh.NodeOptions{Peer: through("host: mesh.example.com, backends: [127.0.0.1]")}, "tls: unrecognized name", ""},
		{mesh.NodeOptions{Peer: through(route + ", allow_from: [10.0.0.0/8]")}, "tls: access denied", ""},
		{mesh.NodeOptions{Peer: through(fmt.Sprintf("host: '*', backends: [%q]", testkit.FreeAddr(t)))}, "tls: internal error", ""},
		{mesh.NodeOptions{Peer: strings.Replace(open, "wss", "ws", 1)}, "websocket: bad handshake", ""},
		{mesh.NodeOptions{Peer: "wss://" + m.HopAddr(mesh.WS)}, "first record does not look like a TLS handshake", ""},
		{mesh.NodeOptions{Peer: through(route + ", send_proxy: v2")}, "", "first record does not look like a TLS handshake"},
		{mesh.NodeOptions{Peer: open, Cert: other.Node("exec")}, "certificate signed by unknown authority", "remote error: tls: bad certificate"},
		{mesh.NodeOptions{Peer: open, Cert: other.Node("exec").Trusting(m.CA.CA)}, "", "client didn't provide a certificate"},
		{mesh.NodeOptions{Peer: open, Cert: expired}, "", "certificate has expired or is not yet valid"},
	} {
		node := m.StartNode(test.node)
		for logger, text := range map[*mesh.Node]string{node: test.nodeLogs, m.Hop: test.hopLogs} {
			if err := logger.WaitLog(text); err != nil {
				t.Fatal(err)
			}
			if text != "" && !strings.Contains(string(page), "`"+text+"`") {
				t.Errorf("the page does not quote %q", text)
			}
		}
		node.Stop()
	}
}
