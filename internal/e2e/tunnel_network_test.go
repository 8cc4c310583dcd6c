//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// These addresses exist only in the tests' own namespaces.
const (
	tunnelGatewayAddress = "10.6.0.1:8443"
	tunnelSiteListen     = "10.6.1.2:27199"
)

// tunnelNetwork is a site in a namespace of its own, with a link named wan to the gateway's.
type tunnelNetwork struct {
	testkit.Namespace
	t       *testing.T
	gateway *testkit.Gateway
	connect *process.Process
}

func newTunnelNetwork(t *testing.T) *tunnelNetwork {
	n := &tunnelNetwork{Namespace: testkit.NewNamespace(t), t: t}
	testkit.OwnNamespace(t).Connect(n.Namespace, "wan", "10.6.0.1/24", "10.6.0.2/24")
	// For a stand-in peer in the test's process, which must not cross wan.
	testkit.OwnNamespace(t).Connect(n.Namespace, "lan", "10.6.1.1/24", "10.6.1.2/24")
	return n
}

func (n *tunnelNetwork) start(ca *testkit.CA, routes string, siteArgs ...string) {
	n.gateway = testkit.StartGatewayWith(n.t, testkit.GatewayOptions{Config: tunnelConfig(n.t, ca, tunnelGatewayAddress, routes)})
	n.connect = testkit.Start(n.t, slices.Concat(n.Prefix, tunnelConnectArgs(n.t, tunnelGatewayAddress, ca.Node("exec")), siteArgs)...)
	tunnelWaitLog(n.t, n.connect, "ready", 1)
}

// startWithStandIns returns a peer that dials the site.
func (n *tunnelNetwork) startWithStandIns(transport, routeKeys string) testkit.Peer {
	ca := testkit.NewCA(n.t, "mesh")
	hop := testkit.StartHop(n.t, testkit.HopOptions{Cert: ca.Node("hop", "mesh.test")})
	routes := fmt.Sprintf("[{host: mesh.test, backends: [%q], %s}]\ntimeouts: {drain: 0s}", hop.Addr, routeKeys)
	n.start(ca, routes, "--listen", tunnelSiteListen, "--transport", transport)
	return testkit.Peer{Address: tunnelSiteListen, Host: "mesh.test", Cert: ca.Node("exec")}
}

func (n *tunnelNetwork) filter(outgoing, incoming string) {
	n.Run("nft", fmt.Sprintf(`table ip wan {
		chain outgoing { type filter hook output priority 0; %s; }
		chain incoming { type filter hook prerouting priority 0; %s; }
	}`, outgoing, incoming))
}

// changePort does what a NAT does that has forgotten its mappings.
func (n *tunnelNetwork) changePort() {
	n.filter(`oifname wan udp sport set udp sport xor 16384; oifname wan tcp sport set tcp sport xor 16384`,
		`iifname wan udp dport set udp dport xor 16384; iifname wan tcp dport set tcp dport xor 16384`)
}

// changeAddress leaves the site for a moment with no address and no route.
func (n *tunnelNetwork) changeAddress() {
	n.Run("ip", "address", "del", "10.6.0.2/24", "dev", "wan")
	n.Run("ip", "address", "add", "10.6.0.3/24", "dev", "wan")
	// The old address has a new holder, whose resets spare TCP the wait for a timeout.
	testkit.OwnNamespace(n.t).Run("ip", "address", "add", "10.6.0.2/32", "dev", "lo")
}

// tunnelUpload starts a real job and returns while its input is in flight.
func tunnelUpload(t *testing.T, m *testkit.Mesh, exec *mesh.Node) (job *mesh.Job, sent <-chan error) {
	job, err := m.StartJob(exec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(job.Close)
	done := make(chan error, 1)
	go func() { done <- job.Send(3 << 20) }()
	testkit.Eventually(t, "the upload to begin", func() bool { return job.Received() > 0 })
	return job, done
}

func TestARealJobOutlivesAnAddressChangeOnlyInTheTunnel(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*tunnelNetwork){"port": (*tunnelNetwork).changePort, "address": (*tunnelNetwork).changeAddress} {
		for _, transport := range []string{"quic", "tcp"} {
			t.Run(name+" over "+transport, func(t *testing.T) {
				t.Parallel()
				if !testkit.InNamespace(t) {
					return
				}
				m, site := testkit.StartMesh(t, mesh.Options{}), newTunnelNetwork(t)
				site.start(m.CA, fmt.Sprintf("[{host: localhost, backends: [%q]}]", m.HopAddr(mesh.WSS)), "--transport", transport)
				exec := m.Join(mesh.NodeOptions{Peer: "wss://localhost:27199", Prefix: site.Prefix})
				job, sent := tunnelUpload(t, m, exec)
				change(site)
				err := <-sent
				if err == nil { // More input, in case a fast machine had finished before the change.
					err = job.Send(1 << 20)
				}

				if transport == "tcp" {
					t.Log(site.gateway.WaitLog("connection closed", "route", "localhost", "reason", "peer_reset"))
					if err == nil {
						t.Error("the upload outlived its link")
					}
					return
				}
				if err != nil {
					t.Fatal(err)
				}
				if err := job.Finish(); err != nil {
					t.Fatal(err)
				}
				t.Log(site.gateway.WaitLog("tunnel moved"))
				if closed := site.gateway.Logs("connection closed"); exec.Links() != 1 || len(closed) > 0 {
					t.Errorf("the node made %d links; closed: %v", exec.Links(), closed)
				}
			})
		}
	}
}

func TestRealPeersOfEveryKindUseTheTunnel(t *testing.T) {
	t.Parallel()
	m := testkit.StartMesh(t, mesh.Options{Listeners: []mesh.Protocol{mesh.TLS}, HopHosts: []string{"mesh.test"}})
	address, listen := testkit.FreeAddr(t), testkit.FreeAddr(t)
	routes := fmt.Sprintf("[{host: mesh.test, backends: [%q]}, {host: localhost, backends: [%q]}]", m.HopAddr(mesh.WSS), m.HopAddr(mesh.TLS))
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: tunnelConfig(t, m.CA, address, routes)})
	site := testkit.Start(t, append(tunnelConnectArgs(t, address, m.CA.Node("site")), "--listen", listen, "--transport", "quic")...)
	tunnelWaitLog(t, site, "tunnel opened", 1)

	m.Join(mesh.NodeOptions{ID: "proxied", Peer: "wss://mesh.test:443", Env: []string{"HTTPS_PROXY=http://" + listen}})
	m.Join(mesh.NodeOptions{ID: "framed", Peer: fmt.Sprintf("tls://localhost:%d", testkit.Port(t, listen))})
	gateway.WaitMetric(2, "meshgate_tunnel_streams_active")
}

func TestTunnelAllowListsFollowTheSitesAddress(t *testing.T) {
	t.Parallel()
	if !testkit.InNamespace(t) {
		return
	}
	site := newTunnelNetwork(t)
	peer := site.startWithStandIns("quic", "allow_from: [10.6.0.2/32]")
	peer.Connect(t)
	site.changeAddress()
	site.gateway.WaitLog("tunnel moved")
	if _, err := peer.Dial(); err == nil || !strings.Contains(err.Error(), "access denied") {
		t.Errorf("from the new address: %v", err)
	}
	testkit.Eventually(t, "the old link to be denied too", func() bool { return len(site.gateway.Logs("connection closed", "reason", "denied")) == 2 })
}

func TestTunnelOnAPoorLinkAndBehindAFirewall(t *testing.T) {
	t.Parallel()
	if !testkit.InNamespace(t) {
		return
	}
	site := newTunnelNetwork(t)
	site.Run("ip", "link", "set", "wan", "mtu", "1280")
	testkit.OwnNamespace(t).Run("ip", "link", "set", "wan", "mtu", "1280")
	site.filter("oifname wan meta l4proto udp drop", "counter")
	peer := site.startWithStandIns("auto", "")
	carriedBy := func() string {
		before := len(site.gateway.Logs("connection closed", "route", "mesh.test"))
		link := peer.Connect(t)
		if err := link.Echo(256 << 10); err != nil {
			t.Fatal(err)
		}
		link.Close()
		var closed []testkit.LogLine
		testkit.Eventually(t, "the close", func() bool {
			closed = site.gateway.Logs("connection closed", "route", "mesh.test")
			return len(closed) > before
		})
		return closed[before].Text("transport")
	}
	if transport := carriedBy(); transport == "quic" {
		t.Fatal("UDP was not blocked")
	}

	site.Run("nft", "delete table ip wan")
	const loss = "meta l4proto udp numgen inc mod 50 == 0 drop"
	site.filter("oifname wan meta l4proto tcp drop\n oifname wan "+loss, "iifname wan "+loss)
	testkit.Eventually(t, "a connection over QUIC", func() bool { return carriedBy() == "quic" })
}

func TestTheSitesUnitIsValidAndHardened(t *testing.T) {
	t.Parallel()
	analyze := testkit.Program(t, "systemd-analyze")
	shipped, err := os.ReadFile(filepath.Join(testkit.Root(t), "deploy/systemd/meshgate-connect.service"))
	if err != nil {
		t.Fatal(err)
	}
	unit := testkit.WriteFile(t, t.TempDir(), "meshgate-connect.service", strings.ReplaceAll(string(shipped), "/usr/bin/meshgate", testkit.Binary(t)))
	// A misspelt key draws only a warning, which names the unit.
	if result := testkit.RunCommand(t, process.Command([]string{analyze, "verify", "--man=no", unit}, nil)); result.Code != 0 || strings.Contains(result.Stderr, "meshgate-connect") {
		t.Error(result)
	}
	result := testkit.RunCommand(t, process.Command([]string{analyze, "security", "--offline=yes", "--threshold=20", unit}, nil))
	if strings.Contains(result.Stderr, "unrecognized option") {
		t.Skip("skipped the exposure score: this systemd-analyze cannot work offline")
	}
	if result.Code != 0 {
		t.Error(result)
	}
}
