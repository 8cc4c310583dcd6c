package e2e

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestPeersRunMutualTLSThroughTheGateway(t *testing.T) {
	t.Parallel()
	for _, engine := range []string{"auto", "portable"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			ca := testkit.NewCA(t, "mesh")
			hop := testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", serveHost)})
			gateway := testkit.StartGateway(t, "--engine", engine, "--route", serveHost+"="+hop.Addr)
			for _, path := range []string{"/healthz", "/readyz"} {
				if status, body := gateway.Get(path); status != http.StatusOK {
					t.Errorf("%s: %d %s", path, status, body)
				}
			}

			link := testkit.Peer{Address: gateway.Addr(), Host: serveHost, Cert: ca.Node("exec")}.Connect(t)
			must.Succeed(t, link.Echo(1<<20))
			if got := link.Conn.(*tls.Conn).ConnectionState().PeerCertificates[0].DNSNames; !slices.Contains(got, serveHost) {
				t.Errorf("the peer saw a certificate for %v", got)
			}
			peer := link.Conn.LocalAddr().String()
			// After a TLS close alert, the hop's FIN could overtake the peer's.
			link.Conn.(*tls.Conn).NetConn().Close()
			line := gateway.WaitLog("connection closed", "peer", peer, "sni", serveHost, "route", serveHost, "backend", hop.Addr)
			if line.Int("bytes_to_backend") < 1<<20 || line.Int("bytes_to_peer") < 1<<20 || line.Int("id") < 0 ||
				line.Text("backend_local") == "" || line.Text("duration") == "" || !strings.HasPrefix(line.Text("reason"), "peer_") {
				t.Errorf("logged %s", line)
			}

			stranger := testkit.NewCA(t, "other").Node("exec").Trusting(ca.CA)
			if _, err := (testkit.Peer{Address: gateway.Addr(), Host: serveHost, Cert: stranger}).Dial(); err == nil {
				t.Error("the hop let in a certificate of another CA")
			}
			_, err := testkit.Peer{Address: gateway.Addr(), Host: "other.example.com", Cert: ca.Node("exec")}.Dial()
			if err == nil || !strings.Contains(err.Error(), "unrecognized name") {
				t.Errorf("an unknown name got %v", err)
			}
		})
	}
}

func serveMesh(t *testing.T) (*testkit.Mesh, *testkit.Gateway, *mesh.Node) {
	t.Helper()
	m := testkit.StartMesh(t, mesh.Options{})
	gateway := testkit.StartGateway(t, "--route", "localhost="+m.HopAddr(mesh.WSS))
	return m, gateway, m.Join(mesh.NodeOptions{Peer: fmt.Sprintf("wss://localhost:%d", testkit.Port(t, gateway.Addr()))})
}

func TestRealMeshRunsAJobThroughPassthrough(t *testing.T) {
	t.Parallel()
	m, gateway, node := serveMesh(t)
	must.Succeed(t, m.RunJob(node, 20<<20))
	if moved := gateway.Metric("meshgate_bytes_total", "direction", "to_peer"); moved < 20<<20 {
		t.Errorf("only %.0f bytes went through the gateway", moved)
	}
}

func TestABackendOnTheWrongPortIsNamedWithItsRoute(t *testing.T) {
	t.Parallel()
	closed := testkit.FreeAddr(t)
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{
		Config: "timeouts: {backend_wait: 0s}",
		Args:   []string{"--route", serveHost + "=" + closed},
	})
	conn := serveDial(t, gateway.Addr())
	must.Succeed(t, serveTrade(conn, serveHello(serveHost), nil))
	if alert := serveRest(t, conn); !bytes.HasSuffix(alert, []byte{2, 80}) {
		t.Errorf("got %v, want the alert internal_error", alert)
	}
	if line := gateway.WaitClosed("no_backend"); line.Text("route") != serveHost || !strings.Contains(line.String(), closed) {
		t.Errorf("logged %s", line)
	}
	if status, _ := gateway.Get("/readyz"); status != http.StatusOK {
		t.Errorf("/readyz is %d while a backend is down", status)
	}
}

func TestProxyProtocolBelongsToItsListener(t *testing.T) {
	t.Parallel()
	trusting, plain := testkit.FreeAddr(t), testkit.FreeAddr(t)
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{
		Config: fmt.Sprintf("listeners:\n- {address: %q, accept_proxy_from: [127.0.0.0/8]}\n- {address: %q}\n", trusting, plain),
		Args:   []string{"--route", serveHost + "=" + serveEcho(t, "127.0.0.1:0")},
	})
	hello := serveHello(serveHost)
	v1 := []byte("PROXY TCP4 203.0.113.7 127.0.0.1 4242 443\r\n")
	// LOCAL, with an 84-byte body that holds one NOOP TLV.
	local := append([]byte("\r\n\r\n\x00\r\nQUIT\n\x20\x00\x00\x54\x04\x00\x51"), make([]byte, 81)...)
	through := func(address string, header []byte) net.Conn {
		conn := serveDial(t, address)
		must.Succeed(t, serveTrade(conn, slices.Concat(header, hello), hello))
		conn.Close()
		return conn
	}

	through(trusting, v1)
	gateway.WaitLog("connection closed", "peer", "203.0.113.7:4242", "route", serveHost)
	for _, conn := range []net.Conn{through(trusting, local), through(plain, nil)} {
		gateway.WaitLog("connection closed", "peer", conn.LocalAddr().String(), "route", serveHost)
	}

	untrusted := serveDial(t, plain)
	must.Succeed(t, serveTrade(untrusted, slices.Concat(v1, hello), nil))
	if rest := serveRest(t, untrusted); bytes.Contains(rest, hello) {
		t.Error("a header from an untrusted source was accepted")
	}
	gateway.WaitLog("connection closed", "peer", untrusted.LocalAddr().String(), "reason", "bad_proxy_header")
	serveExpectIdle(t, gateway)
}

func TestOtherRoutesServeWhileTheClusterIsAway(t *testing.T) {
	t.Parallel()
	kubeconfig := testkit.WriteFile(t, t.TempDir(), "kubeconfig", fmt.Sprintf(
		"{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: 'http://%s'}}]}", testkit.FreeAddr(t)))
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{
		Args:   []string{"--route", serveHost + "=" + serveEcho(t, "127.0.0.1:0"), "--kubernetes", "--kubeconfig", kubeconfig, "--namespace", "awx"},
		NoWait: true,
	})
	serveOpen(t, gateway.Addr(), serveHost)
	if status, _ := gateway.Get("/readyz"); status != http.StatusServiceUnavailable {
		t.Errorf("/readyz is %d without the cluster's routes", status)
	}
}
