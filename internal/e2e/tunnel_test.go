//go:build unix

package e2e

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/pki"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// tunnelConfig serves TCP and the tunnel on one address. routes is YAML.
func tunnelConfig(t *testing.T, ca *testkit.CA, address, routes string) string {
	files := testkit.CertFiles(t, ca.Node("gateway"))
	return fmt.Sprintf("listeners: [{address: %[1]q}]\ntunnel: {address: %[1]q, cert: %q, key: %q, client_ca: %q}\nroutes: %s\n",
		address, files.Cert, files.Key, files.CA, routes)
}

func tunnelConnectArgs(t *testing.T, gateway string, node *pki.Leaf) []string {
	files := testkit.CertFiles(t, node)
	return []string{testkit.Binary(t), "connect", "--gateway", gateway, "--server-name", "gateway",
		"--ca", files.CA, "--cert", files.Cert, "--key", files.Key}
}

func tunnelWaitLog(t *testing.T, site *process.Process, text string, times int) {
	t.Helper()
	testkit.Eventually(t, "the site to log "+text, func() bool { return strings.Count(site.Log(), text) >= times })
}

// tunnelRig is a hop, a gateway and a site, on loopback.
type tunnelRig struct {
	t                        *testing.T
	ca                       *testkit.CA
	node                     *pki.Leaf
	hop                      *testkit.Hop
	gateway                  *testkit.Gateway
	site                     *process.Process
	address, listen, metrics string
	dir                      string
}

func newTunnelRig(t *testing.T) *tunnelRig {
	t.Parallel()
	r := &tunnelRig{t: t, ca: testkit.NewCA(t, "mesh"), address: testkit.FreeAddr(t), listen: testkit.FreeAddr(t), metrics: testkit.FreeAddr(t)}
	r.node, r.dir = r.ca.Node("exec"), testkit.ShortDir(t)
	r.hop = testkit.StartHop(t, testkit.HopOptions{Cert: r.ca.Node("hop", "mesh.test", "other.test")})
	return r
}

// start serves mesh.test, with more keys for its route.
func (r *tunnelRig) start(transport, routeKeys string) *tunnelRig {
	routes := fmt.Sprintf("[{host: mesh.test, backends: [%q], %s}]", r.hop.Addr, routeKeys)
	r.gateway = testkit.StartGatewayWith(r.t, testkit.GatewayOptions{Config: tunnelConfig(r.t, r.ca, r.address, routes)})
	r.site = testkit.Start(r.t, slices.Concat(tunnelConnectArgs(r.t, r.address, r.node),
		[]string{"--listen", r.listen, "--metrics-listen", r.metrics, "--transport", transport}, r.controlFlags())...)
	tunnelWaitLog(r.t, r.site, "ready", 1)
	return r
}

func (r *tunnelRig) controlFlags() []string {
	return []string{"--control-socket", filepath.Join(r.dir, "site.sock"), "--pid-file", filepath.Join(r.dir, "site.pid")}
}

// control runs a command against the site.
func (r *tunnelRig) control(args ...string) testkit.Result {
	return testkit.Run(r.t, append(args, r.controlFlags()[:2]...)...)
}

// stopSite ends whichever process serves as the site after its upgrades.
func (r *tunnelRig) stopSite() {
	file := r.controlFlags()[3]
	text, _ := os.ReadFile(file)
	if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && syscall.Kill(pid, syscall.SIGTERM) == nil {
		testkit.Eventually(r.t, "the site to exit", func() bool { _, err := os.Stat(file); return err != nil })
	}
}

func (r *tunnelRig) peer() testkit.Peer {
	return testkit.Peer{Address: r.listen, Host: "mesh.test", Cert: r.node}
}

func (r *tunnelRig) echo(peer testkit.Peer) *testkit.Link {
	r.t.Helper()
	link := peer.Connect(r.t)
	if err := link.Echo(256 << 10); err != nil {
		r.t.Fatal(err)
	}
	return link
}

func (r *tunnelRig) wantRefusal(peer testkit.Peer, text string) {
	r.t.Helper()
	if _, err := peer.Dial(); err == nil || !strings.Contains(err.Error(), text) {
		r.t.Fatalf("got %v, want %q", err, text)
	}
}

// viaConnect dials as a peer with HTTPS_PROXY does, naming target.
func (r *tunnelRig) viaConnect(target string) func(context.Context, string, string) (net.Conn, error) {
	return func(context.Context, string, string) (net.Conn, error) {
		conn, err := net.Dial("tcp", r.listen)
		if err != nil {
			return nil, err
		}
		r.t.Cleanup(func() { conn.Close() })
		fmt.Fprintf(conn, "CONNECT %[1]s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", target)
		response, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect}) //nolint:bodyclose // Its body is the connection.
		if err == nil && response.StatusCode != http.StatusOK {
			err = fmt.Errorf("CONNECT: %s", response.Status)
		}
		return conn, err
	}
}

func TestTunnelledConnectionsShowInStatusLogsAndMetrics(t *testing.T) {
	r := newTunnelRig(t).start("quic", "")
	link := r.echo(r.peer())
	if status := strings.Join(strings.Fields(r.gateway.Control("status", "--json").Stdout), ""); !strings.Contains(status, `"transport":"quic"`) || !strings.Contains(status, `"site":"exec"`) {
		t.Errorf("status: %s", status)
	}
	r.gateway.WaitMetric(1, "meshgate_connections_active", "route", "mesh.test")
	r.gateway.WaitMetric(1, "meshgate_tunnel_streams_active")
	direct := r.echo(testkit.Peer{Address: r.address, Host: "mesh.test", Cert: r.node})
	for _, transport := range []string{"quic", "tcp"} {
		r.gateway.WaitMetric(1, "meshgate_transport_connections_active", "route", "mesh.test", "transport", transport)
	}
	direct.Close()
	_, exposition := testkit.Get(t, "http://"+r.metrics+"/metrics")
	if testkit.SumMetric(t, exposition, "meshgate_connect_connections_active", "transport", "quic") != 1 ||
		testkit.SumMetric(t, exposition, "meshgate_connect_bytes_total") < 256<<10 ||
		testkit.SumMetric(t, exposition, "meshgate_certificate_expiry_timestamp_seconds") == 0 {
		t.Errorf("the site's metrics:\n%s", exposition)
	}

	link.Close()
	if line := r.gateway.WaitLog("connection closed", "transport", "quic", "site", "exec"); line.Int("bytes_to_peer") < 256<<10 {
		t.Error(line)
	}
	r.gateway.WaitMetric(0, "meshgate_tunnel_streams_active")

	if err := r.site.Signal(syscall.SIGHUP); err != nil {
		t.Fatal(err)
	}
	r.echo(r.peer())
	if err := r.site.Signal(syscall.SIGTERM); err != nil || r.site.ExitCode() != 0 {
		t.Fatalf("SIGTERM: %v, exit code %d", err, r.site.ExitCode())
	}
	r.gateway.WaitLog("tunnel closed", "detail", "closed in good order")
	r.gateway.WaitMetric(0, "meshgate_connections_active")
}

func TestARefusedTunnelShowsInStatus(t *testing.T) {
	r := newTunnelRig(t)
	r.node = testkit.NewCA(t, "another").Node("stranger").Trusting(r.ca.CA)
	r.start("quic", "")
	r.gateway.WaitLog("tunnel refused", "reason", "bad_certificate", "site", "stranger")
	status := r.gateway.Control("status").Stdout
	for _, want := range []string{"bad_certificate, ", "client_ca", "stranger (quic)", "unknown authority"} {
		if !strings.Contains(status, want) {
			t.Errorf("%q is not in\n%s", want, status)
		}
	}
	if _, exposition := r.gateway.Get("/metrics"); strings.Contains(exposition, "stranger") {
		t.Errorf("a site's text is in a label: %s", exposition)
	}
}

func TestTunnelIsNoOpenProxy(t *testing.T) {
	t.Parallel()
	for _, transport := range []string{"quic", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			r := newTunnelRig(t).start(transport, "")
			unrouted := testkit.StartHop(t, testkit.HopOptions{Cert: r.ca.Node("hop", "127.0.0.1")})
			r.wantRefusal(testkit.Peer{Address: unrouted.Addr, Cert: r.node, DialContext: r.viaConnect(unrouted.Addr)}, "unrecognized name")
			r.gateway.WaitClosed("no_route")
			tunnelWaitLog(t, r.site, "no route for the name", 1)

			// The hello picks the route, whatever the CONNECT named.
			peer := r.peer()
			peer.DialContext = r.viaConnect(unrouted.Addr)
			r.echo(peer)
			if unrouted.Links() != 0 || r.hop.Links() != 1 {
				t.Errorf("the hop had %d links, and the address with no route %d", r.hop.Links(), unrouted.Links())
			}
		})
	}
}

func TestALinkOutlivesItsProxyAndADrainKeepsThePortForIt(t *testing.T) {
	r := newTunnelRig(t)
	routes := fmt.Sprintf("[{host: mesh.test, backends: [%q]}]", r.hop.Addr)
	r.gateway = testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: tunnelConfig(t, r.ca, r.address, routes) + "timeouts: {drain: 1m}\n"})
	// A gateway without a tunnel passes the carrier on by its SNI.
	front := testkit.FreeAddr(t)
	startFront := func() *testkit.Gateway {
		return testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: fmt.Sprintf("listeners: [{address: %q}]\nroutes: [{host: gateway, backends: [%q]}]", front, r.address)})
	}
	proxy := startFront()
	r.site = testkit.Start(t, append(tunnelConnectArgs(t, front, r.node), "--listen", r.listen)...)
	tunnelWaitLog(t, r.site, "ready", 1)
	link := r.echo(r.peer())
	outliveProxy := func() {
		proxy.Kill()
		proxy = startFront()
		if err := link.Echo(256 << 10); err != nil {
			t.Fatal(err)
		}
	}
	outliveProxy()

	r.gateway.Signal(syscall.SIGTERM)
	testkit.Eventually(t, "new peers to be refused", func() bool {
		direct, err := testkit.Peer{Address: r.address, Host: "mesh.test", Cert: r.node}.Dial()
		if err == nil {
			direct.Close()
		}
		return err != nil
	})
	outliveProxy()
	link.Close()
	if line := r.gateway.WaitLog("connection closed", "transport", "tls", "site", "exec"); line.Int("resumes") < 2 || line.Int("bytes_to_peer") < 3*256<<10 {
		t.Error(line)
	}
}

func TestTunnelOverIPv6(t *testing.T) {
	r := newTunnelRig(t)
	r.address = net.JoinHostPort("::1", fmt.Sprint(testkit.Port(t, r.address)))
	probe, err := net.ListenPacket("udp6", r.address)
	if err != nil {
		t.Skipf("skipped: %v", err)
	}
	probe.Close()
	r.start("quic", `allow_from: ["::1/128"]`).echo(r.peer())
}

func TestTunnelObeysAllowLists(t *testing.T) {
	r := newTunnelRig(t).start("quic", "allow_from: [198.51.100.0/24]")
	r.wantRefusal(r.peer(), "access denied")
	r.gateway.WaitLog("connection closed", "reason", "denied", "site", "exec")
}

func TestTunnelCarriesRelayRoutes(t *testing.T) {
	r := newTunnelRig(t)
	files := testkit.CertFiles(t, r.ca.Node("relay", "mesh.test"))
	r.start("quic", fmt.Sprintf("relay: {cert: %q, key: %q, client_ca: %q, backend_server_name: other.test, deny_nodes: [banned]}", files.Cert, files.Key, files.CA))
	r.echo(r.peer()).Close()
	r.gateway.WaitLog("connection closed", "transport", "quic", "node", "exec")

	banned := r.peer()
	banned.Cert = r.ca.Node("banned")
	if link, err := banned.Dial(); err == nil {
		defer link.Close()
	}
	r.gateway.WaitLog("connection closed", "reason", "node_denied", "site", "exec")

	// The link moves, and the relay's half of it stays in the old process to be drained.
	r.echo(r.peer())
	if result := r.gateway.Control("upgrade"); result.Code != 0 {
		t.Fatal(result)
	}
	r.gateway.WaitLog("connection closed", "reason", "shutdown", "transport", "quic", "node", "exec")
}

func TestTunnelPeersAreHeldForTheirBackend(t *testing.T) {
	r := newTunnelRig(t)
	r.hop = &testkit.Hop{Addr: testkit.FreeAddr(t)}
	r.start("quic", "")
	dialled := make(chan error, 1)
	go func() {
		conn, err := tls.Dial("tcp", r.listen, r.node.ClientConfig("mesh.test"))
		if err == nil {
			conn.Close()
		}
		dialled <- err
	}()
	testkit.Eventually(t, "the peer to be held", func() bool { return r.gateway.Metric("meshgate_connections_held") == 1 })
	testkit.StartHop(t, testkit.HopOptions{Address: r.hop.Addr, Cert: r.ca.Node("hop", "mesh.test")})
	if err := <-dialled; err != nil {
		t.Fatal(err)
	}
}

func TestTunnelComesBackAfterTheGatewayCrashes(t *testing.T) {
	r := newTunnelRig(t).start("quic", "")
	link := r.echo(r.peer())
	r.gateway.Kill()
	r.gateway = testkit.StartGateway(t, "--config", r.gateway.ConfigFile)
	if _, err := link.Receive(); err == nil || os.IsTimeout(err) {
		t.Fatalf("the old link: %v", err)
	}
	tunnelWaitLog(t, r.site, "the gateway has restarted", 1)
	r.echo(r.peer())
}

func onlyConnection(t *testing.T, result testkit.Result) admin.Connection {
	t.Helper()
	var answer admin.Status
	if err := json.Unmarshal([]byte(result.Stdout), &answer); err != nil || len(answer.Connections) != 1 {
		t.Fatalf("%v: %v", err, result)
	}
	return answer.Connections[0]
}

func TestALinkCrossesUpgradesOfBothEnds(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("skipped: only Linux has upgrades")
	}
	t.Parallel()
	for _, transport := range []string{"quic", "tls"} {
		t.Run(transport, func(t *testing.T) {
			r := newTunnelRig(t).start(transport, "")
			t.Cleanup(r.stopSite)
			link := r.echo(r.peer())
			for _, control := range []func(...string) testkit.Result{r.gateway.Control, r.control, r.gateway.Control, r.control} {
				before, echoed := onlyConnection(t, control("status", "--json")), make(chan error)
				go func() { echoed <- link.Echo(1 << 20) }()
				if result := control("upgrade"); result.Code != 0 || !strings.Contains(result.Stdout, "moved 1 connection") || strings.Contains(result.Stdout, "cannot") {
					t.Error(result)
				}
				if err := errors.Join(<-echoed, link.Echo(100)); err != nil {
					t.Fatal(err)
				}
				after := onlyConnection(t, control("status", "--json"))
				if after.ID != before.ID || after.Transport != transport || after.Site != "exec" || *after.Resumes <= *before.Resumes || after.BytesToPeer < before.BytesToPeer+1<<20 {
					t.Errorf("%+v, which was %+v", after, before)
				}
			}
			if result := r.control("disconnect", "1"); result.Code != 0 {
				t.Error(result)
			}
			r.gateway.WaitLog("connection closed", "site", "exec")
		})
	}
}

func TestConnectNeedsOnlyReceptorsConfig(t *testing.T) {
	r := newTunnelRig(t)
	r.gateway = testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: tunnelConfig(t, r.ca, r.address, fmt.Sprintf("[{host: mesh.test, backends: [%q]}]", r.hop.Addr))})
	files := testkit.CertFiles(t, r.node)
	text := fmt.Sprintf(`---
- node: {id: exec}
- tls-server: {name: tls_server, cert: absent.crt, key: absent.key}
- tls-client: {name: tls_client, cert: %q, key: %q, rootcas: %q}
- ws-peer: {address: "ws://127.0.0.1:1"}
- ws-peer: {address: "wss://localhost:%d", tls: tls_client}
`, files.Cert, files.Key, files.CA, testkit.Port(t, r.listen))
	conf := testkit.WriteFile(t, r.dir, "receptor.conf", text)
	// Only a hosts entry could spare these two flags; the package site tests the look-up past one.
	r.site = testkit.Start(t, append([]string{testkit.Binary(t), "connect", "--receptor-config", conf, "--gateway", r.address, "--server-name", "gateway"}, r.controlFlags()...)...)
	tunnelWaitLog(t, r.site, "tunnel opened", 1)
	r.echo(r.peer())
	if after, err := os.ReadFile(conf); err != nil || string(after) != text {
		t.Errorf("the file is now %q, %v", after, err)
	}
	empty := testkit.WriteFile(t, r.dir, "empty.conf", "- node: {id: exec}\n")
	if result := testkit.Run(t, "connect", "--receptor-config", empty); result.Code != 2 || !strings.Contains(result.Stderr, "no ws-peer") {
		t.Error(result)
	}
}

func TestConnectTakesItsSettingsFromTheEnvironmentAndNotifiesSystemd(t *testing.T) {
	t.Parallel()
	path := filepath.Join(testkit.ShortDir(t), "notify")
	notify, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path})
	if err != nil {
		t.Fatal(err)
	}
	defer notify.Close()
	listen := testkit.FreeAddr(t)
	site := testkit.StartCommand(t, process.Command([]string{testkit.Binary(t), "connect"}, []string{"NOTIFY_SOCKET=" + path,
		"MESHGATE_GATEWAY=" + testkit.FreeAddr(t), "MESHGATE_TRANSPORT=tcp", "MESHGATE_LISTEN=" + listen, "MESHGATE_LOG_FORMAT=json"}))
	_ = notify.SetDeadline(time.Now().Add(testkit.Patience))
	state := make([]byte, len("READY=1"))
	if _, err := io.ReadFull(notify, state); err != nil || string(state) != "READY=1" {
		t.Fatalf("got %q, %v", state, err)
	}
	tunnelWaitLog(t, site, fmt.Sprintf(`"address":%q`, listen), 1)
}

func TestConnectNamesWhatIsWrongWithItsFlags(t *testing.T) {
	t.Parallel()
	good := tunnelConnectArgs(t, testkit.FreeAddr(t), testkit.NewCA(t, "mesh").Node("exec"))[1:]
	for want, args := range map[string][]string{
		"--gateway is required": {"--gateway="},
		"HOST:PORT":             {"--gateway=wss://127.0.0.1:1"},
		"all required":          {"--key="},
		"absent.crt":            {"--ca=absent.crt"},
		"auto, quic or tcp":     {"--transport=udp"},
		"--listen":              {"--listen=27199"},
	} {
		if result := testkit.Run(t, slices.Concat(good, args)...); result.Code != 2 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%v: %v", args, result)
		}
	}
}
