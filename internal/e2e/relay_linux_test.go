package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestRelayConnectionsStayBehindInAnUpgrade(t *testing.T) {
	r := startRelayRig(t, "")
	passthrough := r.peer("direct", "pass.example.com").Connect(t)
	var relayed []*testkit.Link
	for i := range 4 {
		relayed = append(relayed, r.peer(fmt.Sprint("exec-", i), relayHost).Connect(t))
	}
	relayEcho(t, relayed...)

	began := time.Now()
	result := r.Control("upgrade")
	if result.Code != 0 || !strings.Contains(result.Stdout, "moved 1 connection") || !strings.Contains(result.Stdout, "4 relay connections") {
		t.Fatalf("upgrade: %+v", result)
	}
	for i, link := range relayed {
		if code := relayCloseCode(link); code != websocket.CloseGoingAway {
			t.Errorf("close code %d", code)
		}
		r.WaitLog("connection closed", "reason", "shutdown", "node", fmt.Sprint("exec-", i))
	}
	if took := time.Since(began); took < 2*time.Second {
		t.Errorf("all were closed within %v, though drain is 4s", took)
	}
	relayEcho(t, passthrough, r.peer("exec-0", relayHost).Connect(t))
}

func TestRelayReadsAClaimThatCameWhileItWasStopped(t *testing.T) {
	t.Parallel()
	const hello = 3 * time.Second
	ca := testkit.NewCA(t, "mesh")
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", "127.0.0.1")})
	config := relayConfig(testkit.CertFiles(t, ca.Node("relay", relayHost)), hop.Addr, "")
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: strings.Replace(config, "drain: 4s", "hello: "+hello.String(), 1)})
	var link *testkit.Link
	testkit.Eventually(t, "a stop well within the timeout", func() bool {
		gateway.Signal(syscall.SIGCONT)
		began := time.Now()
		var err error
		if link, err = (testkit.Peer{Address: gateway.Addr(), Host: relayHost, Cert: ca.Node("exec"), Silent: true}).Dial(); err == nil {
			t.Cleanup(func() { link.Close() })
			_, err = link.Receive()
		}
		gateway.Signal(syscall.SIGSTOP)
		return err == nil && time.Since(began) < hello/2
	})
	time.Sleep(hello)
	must.Succeed(t, link.Send(testkit.RouteUpdate("exec")))
	time.Sleep(time.Second)
	gateway.Signal(syscall.SIGCONT)
	relayEcho(t, link)
}
