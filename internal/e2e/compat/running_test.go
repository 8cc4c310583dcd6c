//go:build linux

package compat

import (
	"context"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/echo"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// rig is a gateway with a route of each kind and a tunnel.
type rig struct {
	*testkit.Gateway
	t       *testing.T
	ca      *testkit.CA
	address string
}

func startRig(t *testing.T, binary string) *rig {
	r := &rig{t: t, ca: testkit.NewCA(t, "mesh"), address: testkit.FreeAddr(t)}
	files := testkit.CertFiles(t, r.ca.Node("gateway", "relay.test"))
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: r.ca.Node("hop", "127.0.0.1", "hop.test")})
	r.Gateway = testkit.StartGatewayWith(t, testkit.GatewayOptions{Binary: binary, Args: []string{"--status-page"}, Config: fmt.Sprintf(`
x-tls: &tls {cert: %q, key: %q, client_ca: %q}
listeners: [{address: %q}]
tunnel: {<<: *tls, address: %[4]q}
timeouts: {hello: 1m, backend_reply: 1m, backend_wait: 0s, drain: 100ms}
routes:
  - {host: %s, backends: [%q]}
  - {host: hop.test, backends: [%q]}
  - {host: relay.test, backends: [%[7]q], relay: {<<: *tls, deny_nodes: [banned]}}
  - {host: denied.test, backends: [%[7]q], allow_from: [192.0.2.0/24]}
  - {host: down.test, backends: [%q]}
`, files.Cert, files.Key, files.CA, r.address, echo.Host, echo.Serve(t, "127.0.0.1:0"), hop.Addr, testkit.FreeAddr(t))})
	return r
}

// site is a running "meshgate connect".
type site struct {
	*process.Process
	listen, metrics string
}

func (r *rig) startSite(v version, transport string) site {
	s, files := site{listen: testkit.FreeAddr(r.t), metrics: testkit.FreeAddr(r.t)}, testkit.CertFiles(r.t, r.ca.Node("site"))
	s.Process = testkit.StartCommand(r.t, process.Command([]string{v.binary, "connect", "--gateway", r.address, "--server-name", "gateway",
		"--ca", files.CA, "--cert", files.Cert, "--key", files.Key, "--transport", transport,
		"--listen", s.listen, "--metrics-listen", s.metrics, "--log-format", "json"}, []string{"XDG_RUNTIME_DIR=" + testkit.ShortDir(r.t)}))
	testkit.Eventually(r.t, "the site to be ready", func() bool { return strings.Contains(s.Log(), `"msg":"ready"`) })
	return s
}

func (r *rig) peer(node, host string) testkit.Peer {
	return testkit.Peer{Address: r.address, Host: host, Cert: r.ca.Node(node)}
}

// addEnding notes the reason that is logged for a connection from this address.
func (r *rig) addEnding(found facts, what string, peer net.Addr) {
	found.addf("%s ends as %s", what, r.WaitLog("connection closed", "peer", peer.String()).Text("reason"))
}

func (r *rig) addRefusals(found facts) {
	for what, first := range map[string][]byte{
		"a name with no route":    echo.Hello("unknown.test"),
		"a denied source":         echo.Hello("denied.test"),
		"a route with a dead hop": echo.Hello("down.test"),
		"plain HTTP":              []byte("GET / HTTP/1.1\r\nHost: a\r\n\r\n"),
		"a broken hello":          {22, 3, 1, 0, 5, 1, 0, 0, 1, 0},
	} {
		conn := echo.Dial(r.t, r.address)
		must.Succeed(r.t, echo.Trade(conn, first, nil))
		alert, _ := io.ReadAll(io.LimitReader(conn, 7))
		conn.Close()
		found.addf("%s is answered with %q", what, alert)
		r.addEnding(found, what, conn.LocalAddr())
	}
	for what, peer := range map[string]testkit.Peer{
		"a denied node": r.peer("banned", "relay.test"),
		"a foreign CA":  {Address: r.address, Host: "relay.test", Cert: testkit.NewCA(r.t, "other").Node("exec").Trusting(r.ca.CA)},
	} {
		conn := echo.Dial(r.t, r.address)
		peer.DialContext = func(context.Context, string, string) (net.Conn, error) { return conn, nil }
		if link, err := peer.Dial(); err == nil {
			link.Close()
		}
		r.addEnding(found, what, conn.LocalAddr())
	}
}

func (r *rig) addCloses(found facts, v version) {
	for what, end := range map[string]func(*net.TCPConn){
		"a peer that closes": func(conn *net.TCPConn) { conn.Close() },
		"a peer that resets": func(conn *net.TCPConn) { _ = conn.SetLinger(0); conn.Close() },
		"a disconnected peer": func(conn *net.TCPConn) {
			status := succeed(r.t, r.control(v, "status", "--json", "--peer", conn.LocalAddr().String()))
			succeed(r.t, r.control(v, "disconnect", regexp.MustCompile(`"id": *(\d+)`).FindStringSubmatch(status)[1]))
		},
	} {
		conn := echo.Open(r.t, r.address, echo.Host)
		end(conn)
		r.addEnding(found, what, conn.LocalAddr())
	}
}

func (r *rig) control(v version, args ...string) testkit.Result {
	return v.run(r.t, append(args, "--control-socket", r.ControlSocket)...)
}

var (
	metricType  = regexp.MustCompile(`(?m)^# TYPE (meshgate_\w+) (\w+)$`)
	metricLine  = regexp.MustCompile(`(?m)^(meshgate_\w+)\{(.*)\} `)
	metricLabel = regexp.MustCompile(`(\w+)="([^"]*)"`)
	// Other values, such as addresses and paths, differ from run to run.
	fixedValue = regexp.MustCompile(`^[a-z_]+$`)
)

func (f facts) addMetrics(t *testing.T, source, address string) {
	for _, path := range []string{"/healthz", "/readyz", "/"} {
		if status, _ := testkit.Get(t, "http://"+address+path); status < 400 {
			f.addf("%s answers %s with %d", source, path, status)
		}
	}
	_, exposition := testkit.Get(t, "http://"+address+"/metrics")
	for _, metric := range metricType.FindAllStringSubmatch(exposition, -1) {
		f.addf("%s has the %s %s", source, metric[2], metric[1])
	}
	for _, sample := range metricLine.FindAllStringSubmatch(exposition, -1) {
		for _, label := range metricLabel.FindAllStringSubmatch(sample[2], -1) {
			f.addf("%s has the label %s", sample[1], label[1])
			if fixedValue.MatchString(label[2]) && label[1] != "version" {
				f.addf("%s has %s", sample[1], label[0])
			}
		}
	}
}

// addLog notes the fields of the log lines that the released docs name.
func (f facts) addLog(t *testing.T, source, log, docs string) {
	for line := range strings.Lines(log) {
		if message := regexp.MustCompile(`"msg":"([^"]*)"`).FindStringSubmatch(line); message != nil && strings.Contains(docs, "`"+message[1]+"`") {
			f.addFields(t, fmt.Sprintf("the line %q of %s", message[1], source), line)
		}
	}
}

// runningFacts puts a gateway and a site through one fixed scenario.
func runningFacts(t *testing.T, v version, docs string) facts {
	found, r := facts{}, startRig(t, v.binary)
	s := r.startSite(v, "quic")
	must.Succeed(t, r.peer("exec", "relay.test").Connect(t).Echo(1<<10))
	tunnelled := echo.Open(t, s.listen, echo.Host)
	r.addRefusals(found)
	r.addCloses(found, v)
	succeed(t, r.control(v, "reload"))

	found.addFields(t, "status --json", succeed(t, r.control(v, "status", "--json")))
	files := testkit.CertFiles(t, r.ca.Node("doctor"))
	found.addFields(t, "doctor --json", succeed(t, v.run(t, "doctor", "wss://hop.test", "--address", r.address, "--json",
		"--ca", files.CA, "--cert", files.Cert, "--key", files.Key)))
	found.addMetrics(t, "the gateway", r.AddrOf("metrics"))
	found.addMetrics(t, "the site", s.metrics)
	found.addLog(t, "the site", s.Log(), docs)

	tunnelled.Close()
	r.WaitLog("connection closed", "transport", "quic")
	succeed(t, r.control(v, "upgrade"))
	r.WaitLog("upgraded")
	testkit.Eventually(t, "the old process to exit", r.Process.Exited)
	found.addLog(t, "the gateway", r.Process.Log(), docs)
	return found
}

func TestJSONFieldsReasonsAndMetrics(t *testing.T) {
	released, current := versions(t)
	docs := released.read(t, "docs/commands.md") + released.read(t, "docs/monitoring.md") + released.read(t, "docs/tunnel.md") + "`tunnel opened` `tunnel closed`"
	before := runningFacts(t, released, docs)
	wantKept(t, before, runningFacts(t, current, docs))

	// The scenario must be full enough to show every metric that was promised.
	for _, name := range regexp.MustCompile("`(meshgate_\\w*[a-z])`").FindAllStringSubmatch(docs, -1) {
		if !strings.Contains(fmt.Sprint(before), " "+name[1]+":") {
			t.Errorf("the released gateway did not show %s", name[1])
		}
	}
}
