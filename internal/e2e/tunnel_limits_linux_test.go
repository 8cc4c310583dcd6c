package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

// startWith starts a gateway that has more settings, and a site on the tls carrier.
func (r *tunnelRig) startWith(settings string, prefix ...string) {
	routes := fmt.Sprintf("[{host: mesh.test, backends: [%q]}]", r.hop.Addr)
	r.gateway = testkit.StartGatewayWith(r.t, testkit.GatewayOptions{Config: tunnelConfig(r.t, r.ca, r.address, routes) + settings, Prefix: prefix})
	r.site = testkit.Start(r.t, append(tunnelConnectArgs(r.t, r.address, r.node), "--listen", r.listen, "--transport", "tls", "--control-socket", r.dir+"/site.sock")...)
	tunnelWaitLog(r.t, r.site, "ready", 1)
}

func TestATunnelsGatewayRefusesBeforeItRunsOutOfDescriptors(t *testing.T) {
	r := newTunnelRig(t)
	r.startWith("limits: {max_connections: 80}\n", testkit.Program(t, "prlimit"), "--nofile=256")
	var links []*testkit.Link
	for i := range 80 {
		peer := r.peer()
		peer.Cert = r.ca.Node(fmt.Sprint("exec", i))
		link, err := peer.Dial()
		if err != nil {
			break
		}
		defer link.Close()
		links = append(links, link)
	}
	// Those that need only two descriptors must not lose room to a tunnel that is not in use.
	if limit := int(r.gateway.Metric("meshgate_connections_limit")); limit != 80 || len(links) < 32 || len(links) > 256/3 {
		t.Fatalf("%d links got in, under a limit of %d", len(links), limit)
	}
	r.gateway.WaitLog("connection closed", "reason", "over_limit")

	// Each of these carriers takes a descriptor, and has no link.
	for i := 0; i < 256 && len(r.gateway.Logs("tunnel refused", "reason", "over_limit")) == 0; i++ {
		config := r.ca.Node(fmt.Sprint("site", i)).ClientConfig("gateway")
		config.NextProtos, config.InsecureSkipVerify = []string{proxy.CarrierALPN}, true
		if carrier, err := tls.DialWithDialer(&net.Dialer{Timeout: testkit.Patience}, "tcp", r.address, config); err == nil {
			defer carrier.Close()
		}
	}
	r.gateway.WaitLog("tunnel refused", "reason", "over_limit")
	for _, link := range links {
		must.Succeed(t, link.Echo(100))
	}
	if log := r.gateway.Process.Log(); strings.Contains(log, "too many open files") {
		t.Error(log)
	}
}

func TestALostLinkIsNotBlamedOnTheHop(t *testing.T) {
	r := newTunnelRig(t)
	r.startWith("timeouts: {resume: 1s}\n")
	link := r.echo(r.peer())
	r.site.Kill()
	_, _ = io.Copy(io.Discard, link.Conn)
	if line := r.gateway.WaitLog("connection closed", "site", "exec"); line.Text("cause") != "peer_silent" || !strings.Contains(line.Text("detail"), "no carrier came") {
		t.Error(line)
	}
}

func TestASiteBlamesNeitherItsNodeNorTheHopForALostLink(t *testing.T) {
	testkit.Slow(t)
	r := newTunnelRig(t)
	r.startWith("timeouts: {resume: 22s}\n") // Long enough for a side to count as silent.
	r.echo(r.peer())
	r.gateway.Process.Kill()
	time.Sleep(20 * time.Second)
	tunnelWaitLog(t, r.site, "no carrier came", 1)
	if strings.Contains(r.site.Log(), "cause=") {
		t.Error(r.site.Log())
	}
}
