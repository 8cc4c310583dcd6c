package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/mirror"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestBothEndsOfADistantTunnelChooseTheirCongestionControl(t *testing.T) {
	if !testkit.InNamespace(t) {
		return
	}
	must.Succeed(t, os.WriteFile("/proc/sys/net/ipv4/tcp_congestion_control", []byte("reno"), 0))
	if err := pump.CheckCongestion("bbr"); err != nil {
		t.Skip("skipped:", err)
	}
	path, err := mirror.Open(mirror.Path{Delay: 5 * time.Millisecond, BitsPerSecond: 1e8, Loss: 0.02, MTU: 1500})
	if err != nil {
		t.Skip("skipped:", err)
	}
	defer path.Close()
	ca := testkit.NewCA(t, "mesh")
	node, hop := ca.Node("exec"), testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", "mesh.test")})
	connect := func(flags ...string) []string {
		return append(tunnelConnectArgs(t, path.Far.String()+":8443", node), flags...)
	}
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{
		Config: tunnelConfig(t, ca, path.Own.String()+":8443", fmt.Sprintf("[{host: mesh.test, backends: [%q]}]", hop.Addr)),
	})

	for choice, want := range map[string]string{"auto": "bbr", "System": "reno"} {
		listen, socket := testkit.FreeAddr(t), filepath.Join(testkit.ShortDir(t), "site.sock")
		site := testkit.Start(t, connect("--transport", "tls", "--listen", listen, "--control-socket", socket, "--congestion-control", choice)...)
		tunnelWaitLog(t, site, "tunnel opened", 1)
		link := testkit.Peer{Address: listen, Host: "mesh.test", Cert: node}.Connect(t)
		must.Succeed(t, link.Echo(512<<10))
		atSite := onlyConnection(t, testkit.Run(t, "status", "--json", "--control-socket", socket)).CongestionControl
		if atGateway := onlyConnection(t, gateway.Control("status", "--json")).CongestionControl; atSite != want || atGateway != "bbr" {
			t.Errorf("%s: the site has %q, and the gateway %q", choice, atSite, atGateway)
		}
		testkit.Eventually(t, "a hint only where BBR is lacking", func() bool {
			return strings.Contains(testkit.Run(t, "status", "--control-socket", socket).Stdout, "faster with BBR") == (want != "bbr")
		})
		link.Close()
		testkit.Eventually(t, "the link to close", func() bool {
			return strings.Contains(gateway.Control("status", "--json").Stdout, `"connections": []`)
		})
	}

	missing := testkit.Run(t, connect("--check", "--congestion-control", "missing")[1:]...)
	if missing.Code != 2 || !strings.Contains(missing.Stderr, "modprobe tcp_missing") {
		t.Errorf("a name that the kernel lacks: %v", missing)
	}
}
