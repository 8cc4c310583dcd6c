package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

const relayHost = "localhost"

// relayConfig describes a gateway with a TLS listener, a ws listener and a relay
// route. More keys of the relay block go in extra; more routes can be appended.
func relayConfig(files pki.Files, backend, extra string) string {
	return fmt.Sprintf(`timeouts: {drain: 4s}
listeners:
  - address: 127.0.0.1:0
  - {address: "localhost:0", protocol: ws, trust_forwarded_from: [127.0.0.1]}
routes:
  - host: %s
    backends: [%q]
    relay: {cert: %q, key: %q, client_ca: %q, %s}
`, relayHost, backend, files.Cert, files.Key, files.CA, extra)
}

// relayRig is the real binary, with a relay route and a passthrough route to stand-in hops.
type relayRig struct {
	*testkit.Gateway
	ca         *testkit.CA
	files      pki.Files
	hop, other *testkit.Hop
}

func startRelayRig(t *testing.T, extra string) *relayRig {
	t.Parallel()
	r := &relayRig{ca: testkit.NewCA(t, "mesh")}
	r.files = testkit.CertFiles(t, r.ca.Node("relay", relayHost))
	r.hop = testkit.StartHop(t, testkit.HopOptions{Cert: r.ca.Node("hop", "127.0.0.1")})
	r.other = testkit.StartHop(t, testkit.HopOptions{Cert: r.ca.Node("other", "pass.example.com")})
	r.Gateway = testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: r.config(extra)})
	return r
}

func (r *relayRig) config(extra string) string {
	return relayConfig(r.files, r.hop.Addr, extra) + fmt.Sprintf("  - {host: pass.example.com, backends: [%q]}\n", r.other.Addr)
}

func (r *relayRig) peer(node, host string) testkit.Peer {
	return testkit.Peer{Address: r.Addr(), Host: host, Cert: r.ca.Node(node)}
}

func relayEcho(t *testing.T, links ...*testkit.Link) {
	t.Helper()
	for _, link := range links {
		if err := link.Echo(50_000); err != nil {
			t.Fatal(err)
		}
	}
}

func relayCloseCode(link *testkit.Link) int {
	defer link.Close()
	_, err := link.Receive()
	if closed, ok := errors.AsType[*websocket.CloseError](err); ok {
		return closed.Code
	}
	return 0
}

func TestRelaySharesAPortAndNamesTheNode(t *testing.T) {
	r := startRelayRig(t, "")
	relayed := r.peer("exec-1", relayHost).Connect(t)
	relayEcho(t, relayed, r.peer("exec-2", "pass.example.com").Connect(t))
	for _, args := range [][]string{{"status"}, {"status", "--json"}} {
		if status := r.Control(args...).Stdout; !strings.Contains(status, "exec-1") {
			t.Errorf("the node is missing from %s", status)
		}
	}
	relayed.Close()
	line := r.WaitClosed("peer_closed")
	if line.Text("node") != "exec-1" || line.Text("backend") != r.hop.Addr || min(line.Int("bytes_to_backend"), line.Int("bytes_to_peer")) < 50_000 {
		t.Errorf("the close line is %s", line)
	}
	r.WaitMetric(1, "meshgate_connections_closed_total", "route", relayHost, "reason", "peer_closed")
}

func TestRelayWithCertificatesIsNotOnThePlainListener(t *testing.T) {
	r := startRelayRig(t, "")
	if _, err := (testkit.Peer{Address: r.AddrOf("ws"), Host: relayHost}).Dial(); err == nil || r.hop.Links() > 0 {
		t.Errorf("got %v, and %d links at the hop", err, r.hop.Links())
	}
}

func TestRelayBehindATrustedBalancer(t *testing.T) {
	r := startRelayRig(t, "allow_unauthenticated: true")
	peer := testkit.Peer{Address: r.AddrOf("ws"), Host: relayHost, Header: http.Header{"X-Forwarded-For": {"10.9.9.9, 10.1.2.3"}}}
	link := peer.Connect(t)
	relayEcho(t, link)
	link.Close()
	if line := r.WaitClosed("peer_closed"); !strings.HasPrefix(line.Text("peer"), "10.1.2.3:") || line.Text("node") != "exec" {
		t.Errorf("the close line is %s", line)
	}
}

func TestRelayReloadsNodeRules(t *testing.T) {
	r := startRelayRig(t, `allow_nodes: ["exec-*"]`)
	kept, denied := r.peer("exec-1", relayHost).Connect(t), r.peer("exec-7", relayHost).Connect(t)
	relayEcho(t, kept, denied)
	r.WriteConfig(r.config(`allow_nodes: ["exec-*"], deny_nodes: [exec-7]`))
	if code, line := relayCloseCode(denied), r.WaitClosed("node_denied"); code != websocket.ClosePolicyViolation || line.Text("node") != "exec-7" {
		t.Errorf("close code %d, and the line %s", code, line)
	}
	if _, err := r.peer("exec-7", relayHost).Dial(); err == nil || !strings.Contains(err.Error(), "deny_nodes") {
		t.Errorf("a redial got %v", err)
	}
	relayEcho(t, kept)
}

func TestRelayRotatesCertificates(t *testing.T) {
	r := startRelayRig(t, "")
	live := r.peer("exec-1", relayHost).Connect(t)
	save := func(file string, content []byte) {
		if err := os.WriteFile(file, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	served := func(node string) time.Time {
		link := r.peer(node, relayHost).Connect(t)
		relayEcho(t, link, live)
		return link.Conn.(*tls.Conn).ConnectionState().PeerCertificates[0].NotAfter
	}
	before := served("exec-2")
	renewed := r.ca.Issue(pki.Request{CommonName: "relay", Hosts: []string{relayHost}, NotAfter: time.Now().Add(48 * time.Hour)})

	save(r.files.Cert, renewed.CertPEM)
	r.WaitLog("certificate not reloaded; keeping the previous one", "file", r.files.Cert)
	if got := served("exec-3"); !got.Equal(before) {
		t.Errorf("half a pair changed the expiry to %v", got)
	}
	save(r.files.Key, renewed.KeyPEM)
	r.WaitMetric(float64(renewed.TLS.Leaf.NotAfter.Unix()), "meshgate_certificate_expiry_timestamp_seconds", "file", r.files.Cert)
	r.WaitLog("certificate expires soon", "file", r.files.Cert)
	if got := served("exec-4"); !got.Equal(renewed.TLS.Leaf.NotAfter) {
		t.Errorf("the certificate served expires at %v", got)
	}

	next := testkit.NewCA(t, "next")
	newcomer := testkit.Peer{Address: r.Addr(), Host: relayHost, Cert: next.Node("exec-5").Trusting(renewed.CA)}
	if _, err := newcomer.Dial(); err == nil {
		t.Fatal("a certificate from an unknown CA got in")
	}
	save(r.files.CA, append(renewed.CA.PEM(), next.PEM()...))
	r.WaitLog("certificate reloaded", "file", r.files.CA)
	relayEcho(t, newcomer.Connect(t), live)
}
