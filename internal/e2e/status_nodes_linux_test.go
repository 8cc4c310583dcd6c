package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/nodes"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/pki"
	"github.com/meshgate/meshgate/internal/testkit/process"
	"github.com/meshgate/meshgate/proxy"
)

func nodesOf(t *testing.T, gateway *testkit.Gateway, filters ...string) map[string]nodes.Node {
	t.Helper()
	return decodeNodes(t, gateway.Control(append([]string{"nodes", "--json"}, filters...)...))
}

func decodeNodes(t *testing.T, result testkit.Result) map[string]nodes.Node {
	t.Helper()
	var list nodes.List
	if err := json.Unmarshal([]byte(result.Stdout), &list); err != nil || result.Code != 0 {
		t.Fatal(err, result)
	}
	byName := map[string]nodes.Node{}
	for _, node := range list.Nodes {
		byName[node.Name] = node
	}
	return byName
}

func dialerAt(source string) *net.Dialer {
	return &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}
}

// siteAt returns an address that leads to target from source, as a site's NAT does.
func siteAt(t *testing.T, source, target string) string {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	var copies sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); copies.Wait() })
	copies.Go(func() {
		for {
			inner, err := listener.Accept()
			if err != nil {
				return
			}
			outer, err := dialerAt(source).Dial("tcp", target)
			if err != nil {
				_ = inner.Close()
				continue
			}
			context.AfterFunc(t.Context(), func() { _, _ = inner.Close(), outer.Close() })
			for _, ends := range [][2]net.Conn{{inner, outer}, {outer, inner}} {
				copies.Go(func() {
					_, _ = io.Copy(ends[0], ends[1])
					_ = ends[0].(*net.TCPConn).CloseWrite()
				})
			}
		}
	})
	return listener.Addr().String()
}

func TestNodesCrossAnUpgradeAndMergeOverReplicas(t *testing.T) {
	t.Parallel()
	ca := testkit.NewCA(t, "mesh")
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", "mesh.example.com")})
	options := testkit.GatewayOptions{Args: []string{"--status-page"}, Config: fmt.Sprintf("routes: [{host: mesh.example.com, backends: [%q]}]\n"+
		"nodes: [{name: berlin, from: 127.0.0.2}, {name: oslo, from: 127.0.0.3}]\n", hop.Addr)}
	first, second := testkit.StartGatewayWith(t, options), testkit.StartGatewayWith(t, options)
	connect := func(gateway *testkit.Gateway, source string) *testkit.Link {
		link := testkit.Peer{Address: gateway.Addr(), Host: "mesh.example.com", Cert: ca.Node("exec"), DialContext: dialerAt(source).DialContext}.Connect(t)
		must.Succeed(t, link.Echo(1<<20))
		return link
	}
	for _, source := range []string{"127.0.0.2", "127.0.0.4"} {
		connect(first, source).Close()
	}
	testkit.Eventually(t, "both closes", func() bool { return len(first.Logs("connection closed")) == 2 })
	berlin := connect(first, "127.0.0.2")
	connect(second, "127.0.0.3")
	first.WaitLog("connection opened", "peer", berlin.Conn.LocalAddr().String(), "backend", hop.Addr)
	peak := regexp.MustCompile(`Peak \S+ [KM]iB/s at \S+`)
	plotted := func() string { _, page := first.Get("/"); return peak.FindString(page) }
	testkit.Eventually(t, "the plot to show the traffic", func() bool { return plotted() != "" })

	if result := first.Control("upgrade"); result.Code != 0 {
		t.Fatal(result)
	}
	if plotted() == "" {
		t.Error("the plot lost its history")
	}
	testkit.Eventually(t, "a round trip", func() bool { return nodesOf(t, first)["berlin"].RTT != nil })
	got := nodesOf(t, first)
	if n := got["berlin"]; n.State != nodes.Connected || n.Reconnects != 1 || n.Activity == "" || n.Loss == nil ||
		got["oslo"].State != nodes.Absent || got["127.0.0.4"].State != nodes.Absent {
		t.Errorf("got %+v", got)
	}
	if opened := len(first.Logs("connection opened")); opened != 3 {
		t.Errorf("3 connections logged %d openings", opened)
	}
	_, exposition := first.Get("/metrics")
	if strings.Count(exposition, "\nmeshgate_node_up{") != 2 || !strings.Contains(exposition, `meshgate_node_up{node="berlin"} 1`) ||
		!strings.Contains(exposition, `meshgate_node_up{node="oslo"} 0`) {
		t.Error(exposition)
	}
	for filter, want := range map[string]string{
		"--state absent --node o*": "oslo", "--peer 127.0.0.4/31": "127.0.0.4", "--trouble": "127.0.0.4 oslo", "--search BER": "berlin",
	} {
		if got := slices.Sorted(maps.Keys(nodesOf(t, first, strings.Fields(filter)...))); strings.Join(got, " ") != want {
			t.Errorf("%s: got %v", filter, got)
		}
	}

	merge := process.Command([]string{testkit.Binary(t), "nodes", "--merge", "--json"}, nil)
	merge.Stdin = strings.NewReader("\ufeff" + first.Control("nodes", "--json").Stdout + second.Control("nodes", "--json").Stdout)
	if got := decodeNodes(t, testkit.RunCommand(t, merge)); got["berlin"].State != nodes.Connected || got["oslo"].State != nodes.Connected {
		t.Errorf("got %+v", got)
	}
}

func TestATunnelsNodesAreKnownByTheirCertificates(t *testing.T) {
	t.Parallel()
	t.Run("connected", func(t *testing.T) {
		r := newTunnelRig(t).start("quic", "")
		r.echo(r.peer())
		testkit.Eventually(t, "the node, with its round trip and expiry", func() bool {
			n := nodesOf(t, r.gateway)["exec"]
			return n.State == nodes.Connected && !n.ByAddress && n.RTT != nil && n.CertificateExpires.After(time.Now())
		})
	})
	t.Run("expired", func(t *testing.T) {
		r := newTunnelRig(t)
		r.node = r.ca.Issue(pki.Request{NodeIDs: []string{"exec"}, NotAfter: time.Now().Add(-time.Hour)})
		r.start("quic", "")
		testkit.Eventually(t, "the node to be failing", func() bool {
			n := nodesOf(t, r.gateway)["exec"]
			return n.State == nodes.Failing && n.LastCause == proxy.CauseCertificateExpired
		})
	})
	t.Run("foreign", func(t *testing.T) {
		r := newTunnelRig(t)
		r.node = testkit.NewCA(t, "another").Node("exec").Trusting(r.ca.CA)
		r.start("quic", "")
		testkit.Eventually(t, "its address to be failing", func() bool {
			n := nodesOf(t, r.gateway)["127.0.0.1"]
			return n.State == nodes.Failing && n.Claims == "exec"
		})
	})
}

func TestARealMeshShowsEachNodeForWhatItIs(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"passthrough", "relay"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			testEachKindOfNode(t, mode == "relay")
		})
	}
}

func testEachKindOfNode(t *testing.T, relayed bool) {
	m := testkit.StartMesh(t, mesh.Options{HopOnly: true})
	names := []string{"healthy", "frozen", "stopped", "expired", "duplicate", "flapping"}
	source := func(name string) string { return fmt.Sprint("127.0.1.", 1+slices.Index(names, name)) }
	config := fmt.Sprintf("timeouts: {half_close: 2s}\nroutes:\n- host: '*'\n  backends: [%q]\n", m.HopAddr(mesh.WSS))
	if relayed {
		files := testkit.CertFiles(t, m.CA.Node("relay", "127.0.0.1"))
		config += fmt.Sprintf("  relay: {cert: %q, key: %q, client_ca: %q}\n", files.Cert, files.Key, files.CA)
	}
	config += "nodes:\n"
	for _, name := range names {
		config += fmt.Sprintf("- {name: %s, from: %s}\n", name, source(name))
	}
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Args: []string{"--status-page"}, Config: config})
	prometheus := startPrometheus(t, gateway)
	start := func(name string, options mesh.NodeOptions) *mesh.Node {
		options.ID, options.Peer = cmp.Or(options.ID, name), "wss://"+siteAt(t, source(name), gateway.Addr())
		return m.StartNode(options)
	}
	await := func(name, what string, holds func(nodes.Node) bool) {
		t.Helper()
		for deadline := time.Now().Add(2 * testkit.Patience); !holds(nodesOf(t, gateway)[name]); time.Sleep(250 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("%s is not %s:\n%s", name, what, gateway.Control("nodes").Stdout)
			}
		}
	}
	// A link that ends sooner than this looks like a refusal.
	settled := func(n nodes.Node) bool { return n.State == nodes.Connected && time.Since(n.Since) > 4*time.Second }

	start("healthy", mesh.NodeOptions{})
	frozen, stopped, flapping := start("frozen", mesh.NodeOptions{}), start("stopped", mesh.NodeOptions{}), start("flapping", mesh.NodeOptions{})
	for _, name := range []string{"healthy", "frozen", "stopped"} {
		await(name, "connected", settled)
	}
	must.Succeed(t, frozen.Signal(syscall.SIGSTOP))
	stopped.Stop()
	start("expired", mesh.NodeOptions{Cert: m.CA.Issue(pki.Request{NodeIDs: []string{"expired"}, NotAfter: time.Now().Add(-time.Hour)})})
	start("duplicate", mesh.NodeOptions{ID: "healthy"})
	for range 3 {
		await("flapping", "connected", settled)
		flapping.Stop()
		await("flapping", "absent", func(n nodes.Node) bool { return n.Links == 0 })
		must.Succeed(t, flapping.Start())
	}

	failing := func(n nodes.Node) bool { return n.State == nodes.Failing && n.Failures > 1 && n.Fix != "" }
	await("frozen", "silent", func(n nodes.Node) bool {
		return n.State == nodes.Absent && n.LastCause == proxy.CausePeerSilent && n.LastReason != ""
	})
	await("healthy", "healthy", func(n nodes.Node) bool {
		return n.State == nodes.Connected && !n.Trouble && n.Reconnects == 0 && n.RTT != nil && n.CertificateExpires.IsZero() != relayed
	})
	await("stopped", "absent", func(n nodes.Node) bool {
		return n.State == nodes.Absent && n.LastCause == "" && strings.HasPrefix(string(n.LastReason), "peer_")
	})
	await("flapping", "flapping", func(n nodes.Node) bool { return n.State == nodes.Connected && n.Flapping && n.Reconnects >= 3 })
	await("expired", "failing", func(n nodes.Node) bool {
		return failing(n) && (relayed && n.LastCause == proxy.CauseCertificateExpired || !relayed && n.LastCause == proxy.CauseBackendHungUpEarly)
	})
	await("duplicate", "failing", func(n nodes.Node) bool {
		return failing(n) && (relayed && n.Claims == "healthy" && n.LastReason == "duplicate_node" || !relayed && n.LastCause.HungUpEarly())
	})
	if line := gateway.WaitLog("connection closed", "cause", "peer_silent"); !strings.HasPrefix(line.Text("peer"), source("frozen")+":") || line.Int("silent_for") < 20 {
		t.Error(line)
	}
	t.Log(gateway.Control("nodes").Stdout)

	_, page := gateway.Get("/")
	for _, want := range []string{
		"Trouble: 2 nodes are failing; 2 nodes are absent; 1 node is flapping.", `<tr data-key="healthy">`, "connected, flapping", "peer_silent",
	} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
	for name, alert := range map[string]string{
		"stopped": "Absent", "frozen": "Absent", "expired": "Failing", "duplicate": "Failing", "flapping": "Flapping",
	} {
		testkit.Eventually(t, "the alert for "+name, func() bool {
			return monitoringAsk(t, prometheus, fmt.Sprintf(`count(ALERTS{node=%q,alertname!~".*Certificate.*"}) * count(ALERTS{node=%[1]q,alertname="MeshgateNode%s"})`, name, alert)) == "1"
		})
	}
	if alerts := monitoringAsk(t, prometheus, `count(ALERTS{node="healthy",alertname!~".*Certificate.*"})`); alerts != "" {
		t.Errorf("the healthy node has %s alerts", alerts)
	}
}
