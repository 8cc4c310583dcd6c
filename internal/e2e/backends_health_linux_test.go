package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/nodes"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestAHungHopIsStillDownAfterAnUpgrade(t *testing.T) {
	t.Parallel()
	hop := must.Get(net.Listen("tcp", "127.0.0.1:0")) // The kernel accepts for it.
	defer hop.Close()
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{
		Config: fmt.Sprintf("timeouts: {backend_reply: 2s}\nroutes: [{host: mesh.example.com, backends: [%q]}]\n", hop.Addr()),
	})
	greet := func() net.Conn {
		peer := must.Get(net.Dial("tcp", gateway.Addr()))
		t.Cleanup(func() { peer.Close() })
		go func() { _ = tls.Client(writeOnly{peer}, &tls.Config{ServerName: "mesh.example.com"}).Handshake() }()
		return peer
	}
	// One link is from before the hop hung, and crosses the upgrade.
	peer, link := greet(), must.Get(hop.Accept())
	defer link.Close()
	must.Get(link.Write([]byte("hello")))
	must.Get(peer.Read(make([]byte, 5)))
	greet()
	gateway.WaitMetric(0, "meshgate_backend_up")
	before := statusOf(t, gateway).Routes[0].Backends[0]

	if result := gateway.Control("upgrade"); result.Code != 0 {
		t.Fatal(result)
	}
	time.Sleep(2500 * time.Millisecond) // The new process has sampled its links.
	after := statusOf(t, gateway).Routes[0].Backends[0]
	if gateway.Metric("meshgate_backend_up") != 0 || after.LastError != before.LastError || !after.LastAnswered.Equal(before.LastAnswered) {
		t.Errorf("it was %+v, and is now %+v", before, after)
	}
	must.Get(link.Write([]byte("awake")))
	gateway.WaitMetric(1, "meshgate_backend_up")
}

type writeOnly struct{ net.Conn }

func (writeOnly) Read([]byte) (int, error) { return 0, io.EOF }

func TestAStoppedHopBehindAForwarderIsDown(t *testing.T) {
	t.Parallel()
	ca, address := testkit.NewCA(t, "mesh"), testkit.FreeAddr(t)
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{
		Config: fmt.Sprintf("routes: [{host: mesh.example.com, backends: [%q]}]\n", siteAt(t, "127.0.0.1", address)),
	})
	peer := testkit.Peer{Address: gateway.Addr(), Host: "mesh.example.com", Cert: ca.Node("exec")}
	for dials := 1; dials <= 3; dials++ {
		if gateway.Metric("meshgate_backend_up") != 1 {
			t.Errorf("it is down after %d dials", dials-1)
		}
		if _, err := peer.Dial(); err == nil {
			t.Fatal("the stopped hop answered")
		}
		testkit.Eventually(t, "the close", func() bool { return len(gateway.Logs("connection closed")) == dials })
	}
	gateway.WaitMetric(0, "meshgate_backend_up")
	testkit.WantText(t, gateway.Control("status").Stdout, "1 of 1 backend is down", "without sending a byte")
	if n := nodesOf(t, gateway)["127.0.0.1"]; n.State != nodes.Failing || n.LastCause != "no_backend" || strings.Contains(n.Fix, "certificate") {
		t.Errorf("got %+v", n)
	}

	testkit.StartHop(t, testkit.HopOptions{Address: address, Cert: ca.Node("hop", "mesh.example.com")})
	peer.Connect(t)
	gateway.WaitMetric(1, "meshgate_backend_up")
}

func TestAHopThatRestartsIsNamedInPlaceOfItsNodes(t *testing.T) {
	for _, mode := range []string{"passthrough", "relay"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			ca, address := testkit.NewCA(t, "mesh"), testkit.FreeAddr(t)
			config := fmt.Sprintf("routes: [{host: %s, backends: [%q]}]\n", relayHost, address)
			if mode == "relay" {
				config = relayConfig(testkit.CertFiles(t, ca.Node("relay", relayHost)), address, "")
			}
			gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: config})
			for starts := 1; ; starts++ {
				hop := testkit.StartHop(t, testkit.HopOptions{Address: address, Cert: ca.Node("hop", "127.0.0.1", relayHost)})
				var links []*testkit.Link
				for i := range 3 {
					peer := testkit.Peer{Address: gateway.Addr(), Host: relayHost, Cert: ca.Node(fmt.Sprint("exec-", i))}
					peer.DialContext = dialerAt(fmt.Sprint("127.0.1.", i+1)).DialContext
					links = append(links, peer.Connect(t))
				}
				relayEcho(t, links...)
				if starts > 3 {
					break
				}
				hop.Stop()
				for _, link := range links {
					relayCloseCode(link)
				}
				testkit.Eventually(t, "the closes", func() bool { return len(gateway.Logs("connection closed")) == 3*starts })
			}
			want := "the hop at " + address + " has dropped its links 3 times in 10 minutes"
			problems := slices.DeleteFunc(statusOf(t, gateway).Problems, func(p string) bool { return strings.Contains(p, "certificate expiry") })
			if !slices.Equal(problems, []string{want}) || gateway.Metric("meshgate_backend_recent_drops") != 3 {
				t.Errorf("got %q", problems)
			}
		})
	}
}
