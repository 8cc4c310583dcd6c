package testkit

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestStandInsLinkOverEveryProtocol(t *testing.T) {
	ca := NewCA(t, "mesh CA")
	hopCert, peerCert := ca.Node("hop", "mesh.example.com"), ca.Node("exec")
	for name, test := range map[string]struct {
		hop  HopOptions
		peer Peer
	}{
		"wss": {HopOptions{Cert: hopCert}, Peer{Cert: peerCert}},
		"ws":  {},
		"tls": {HopOptions{Cert: hopCert, Framed: true}, Peer{Cert: peerCert, Framed: true}},
		"tcp": {HopOptions{Framed: true}, Peer{Framed: true}},
	} {
		t.Run(name, func(t *testing.T) {
			hop := StartHop(t, test.hop)
			test.peer.Address, test.peer.Host = hop.Addr, "mesh.example.com"
			link := test.peer.Connect(t)
			must.Succeed(t, link.Echo(100_000))
			if greeter, _ := ClaimedNode(link.Greeting); greeter != "hop" || !slices.Equal(hop.Nodes(), []string{"exec"}) {
				t.Errorf("greeted by %q, which knows %q", greeter, hop.Nodes())
			}
			hop.Stop()
			if _, err := link.Receive(); err == nil {
				t.Error("the link outlived the hop")
			}
		})
	}
}

func TestHopRefusesAForeignOrigin(t *testing.T) {
	hop := StartHop(t, HopOptions{})
	_, err := Peer{Address: hop.Addr, Header: http.Header{"Origin": {"http://other.example.com"}}}.Dial()
	if err == nil || !strings.Contains(err.Error(), "403") {
		t.Errorf("got %v, want 403", err)
	}
}
