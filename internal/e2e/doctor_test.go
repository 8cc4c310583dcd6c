package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

const doctorHost = "mesh.example.com"

type doctorStep struct {
	Name, Result, Detail, Fix string
	Seconds                   *float64 `json:"duration_seconds"`
}

// doctorPath is the way from a node to its hop, which a test spoils in one place.
type doctorPath struct {
	t                 *testing.T
	ca                *testkit.CA
	hopCert, nodeCert *pki.Leaf
	host              string
	// backend defaults to a stand-in hop, and ingress to a gateway in front of it.
	backend, ingress string
	// config follows the route's backends in the gateway's config file.
	config string
}

func newDoctorPath(t *testing.T) *doctorPath {
	ca := testkit.NewCA(t, "mesh CA")
	return &doctorPath{t: t, ca: ca, hopCert: ca.Node("hop", doctorHost), nodeCert: ca.Node("exec"), host: doctorHost}
}

func (p *doctorPath) hop() string {
	if p.backend == "" {
		p.backend = testkit.StartHop(p.t, testkit.HopOptions{Cert: p.hopCert}).Addr
	}
	return p.backend
}

func (p *doctorPath) startGateway() *testkit.Gateway {
	config := fmt.Sprintf("routes:\n- host: %s\n  backends: [%q]\n%s", doctorHost, p.hop(), p.config)
	gateway := testkit.StartGatewayWith(p.t, testkit.GatewayOptions{Config: config})
	p.ingress = gateway.Addr()
	return gateway
}

// silence makes the backend one that accepts and never answers.
func (p *doctorPath) silence() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() { listener.Close() })
	p.backend = listener.Addr().String()
}

func (p *doctorPath) args() []string {
	if p.ingress == "" {
		p.startGateway()
	}
	files := testkit.CertFiles(p.t, p.nodeCert)
	return []string{"doctor", "wss://" + p.host, "--address", p.ingress, "--ca", files.CA, "--cert", files.Cert, "--key", files.Key}
}

// doctorCase names the step that must fail, or none, and words of its finding.
type doctorCase struct {
	spoil            func(*doctorPath)
	step, cause, fix string
}

func runDoctorCases(t *testing.T, cases map[string]doctorCase) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := newDoctorPath(t)
			c.spoil(path)
			c.check(t, path.args()...)
		})
	}
}

func (c doctorCase) check(t *testing.T, args ...string) {
	t.Helper()
	result := testkit.Run(t, append(args, "--json")...)
	var report struct{ Steps []doctorStep }
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		t.Fatal(err, result)
	}
	var names []string
	var failures []doctorStep
	for _, step := range report.Steps {
		names = append(names, step.Name)
		if step.Result == "fail" {
			failures = append(failures, step)
		}
		if step.Seconds == nil || step.Detail == "" {
			t.Errorf("%s lacks its time or detail", step.Name)
		}
	}
	if want := "dns tcp sni_route tls_passthrough hop_certificate client_certificate websocket receptor"; strings.Join(names, " ") != want {
		t.Fatalf("got the steps %v", names)
	}
	wantFailures, wantResult := 1, "fail"
	if c.step == "" {
		wantFailures, wantResult = 0, "pass"
	}
	step := report.Steps[slices.Index(names, cmp.Or(c.step, "receptor"))]
	if len(failures) != wantFailures || result.Code != wantFailures || step.Result != wantResult ||
		!strings.Contains(step.Detail, c.cause) || !strings.Contains(step.Fix, c.fix) {
		t.Errorf("want %s to %s with %q and %q, got %v", step.Name, wantResult, c.cause, c.fix, result)
	}
	t.Log(step.Detail, step.Fix)
}

var doctorHealthy = doctorCase{spoil: func(*doctorPath) {}, cause: `node ID is "hop"`}

func TestDoctorTellsEachFaultApart(t *testing.T) {
	t.Parallel()
	yesterday := time.Now().Add(-24 * time.Hour)
	runDoctorCases(t, map[string]doctorCase{
		"healthy":     doctorHealthy,
		"port closed": {func(p *doctorPath) { p.ingress = testkit.FreeAddr(p.t) }, "tcp", "port is closed", "Start the ingress"},
		"unknown SNI": {func(p *doctorPath) { p.host = "typo.example.com" }, "sni_route", "no route for the SNI typo.example.com", "--route typo.example.com="},
		"by IP":       {func(p *doctorPath) { p.host = "127.0.0.1" }, "sni_route", "sends no SNI", "--route 127.0.0.1="},
		"not allowed": {func(p *doctorPath) { p.config = "  allow_from: [10.0.0.0/8]" }, "sni_route", "source address", "allow_from"},
		"hop down, peers held": {func(p *doctorPath) { testkit.Slow(p.t); p.backend = testkit.FreeAddr(p.t) },
			"sni_route", "The hop is down", "Start the hop"},
		"hop down, peers refused": {func(p *doctorPath) { p.backend, p.config = testkit.FreeAddr(p.t), "timeouts: {backend_wait: 0s}" },
			"sni_route", "the hop is down", "Start the hop"},
		"silent backend": {func(p *doctorPath) {
			p.silence()
			p.config = "timeouts: {backend_reply: 2s}"
		}, "sni_route", "backend accepted the connection but stayed silent", "hung"},
		"wrong server CA": {func(p *doctorPath) { p.nodeCert = p.nodeCert.Trusting(testkit.NewCA(p.t, "other CA").CA) },
			"hop_certificate", "unknown CA", "CA certificate"},
		"wrong client CA": {func(p *doctorPath) { p.nodeCert = testkit.NewCA(p.t, "other CA").Node("exec").Trusting(p.ca.CA) },
			"client_certificate", `does not trust the client certificate's CA "other CA"`, "from the mesh CA"},
		"hop's certificate expired": {func(p *doctorPath) {
			p.hopCert = p.ca.Issue(pki.Request{NodeIDs: []string{"hop"}, Hosts: []string{doctorHost}, NotAfter: yesterday})
		}, "hop_certificate", "hop's certificate expired", "Renew"},
		"client certificate expired": {func(p *doctorPath) {
			p.nodeCert = p.ca.Issue(pki.Request{NodeIDs: []string{"exec"}, NotAfter: yesterday})
		}, "client_certificate", "client certificate expired", "Renew"},
		"hostname missing": {func(p *doctorPath) { p.hopCert = p.ca.Node("hop", "hop.internal") },
			"hop_certificate", `missing from the hop's certificate, which names "hop.internal"`, "external_hostname"},
		"TCP listener": {func(p *doctorPath) {
			p.backend = testkit.StartHop(p.t, testkit.HopOptions{Cert: p.hopCert, Framed: true}).Addr
		}, "websocket", "tcp-listener", "ws-listener"},
	})
}

// relay makes the route a relay with these settings, and CA for the mesh CA's file.
func (p *doctorPath) relay(settings string) {
	files := testkit.CertFiles(p.t, p.ca.Node("relay", doctorHost))
	p.config = fmt.Sprintf("  relay: {cert: %q, key: %q, backend_server_name: %s, %s}\ntimeouts: {backend_wait: 0s}",
		files.Cert, files.Key, doctorHost, strings.ReplaceAll(settings, "CA", strconv.Quote(files.CA)))
}

func TestDoctorThroughARelay(t *testing.T) {
	t.Parallel()
	const open = "backend_ca: CA, allow_unauthenticated: true"
	runDoctorCases(t, map[string]doctorCase{
		"unauthenticated": {spoil: func(p *doctorPath) { p.relay(open) }, cause: `"hop"`},
		"hop down": {func(p *doctorPath) {
			p.relay(open)
			p.backend = testkit.FreeAddr(p.t)
		}, "websocket", "no_backend", "Start the hop"},
		"node denied": {func(p *doctorPath) { p.relay("client_ca: CA, deny_nodes: [exec]") }, "receptor", "deny_nodes", "meshgate status"},
		"wrong client CA": {func(p *doctorPath) {
			p.relay("client_ca: CA")
			p.nodeCert = testkit.NewCA(p.t, "other CA").Node("exec").Trusting(p.ca.CA)
		}, "client_certificate", `"other CA"`, "from the mesh CA"},
	})
}

func TestDoctorDoesNotReplaceALiveNodeAtARelay(t *testing.T) {
	t.Parallel()
	path := newDoctorPath(t)
	path.relay("client_ca: CA")
	path.startGateway()
	live := testkit.Peer{Address: path.ingress, Host: doctorHost, Cert: path.nodeCert}.Connect(t)

	doctorHealthy.check(t, path.args()...)
	if err := live.Echo(100); err != nil {
		t.Errorf("the node with the doctor's certificate lost its link: %v", err)
	}
}

func TestDoctorBesideARealReceptorNode(t *testing.T) {
	t.Parallel()
	m := testkit.StartMesh(t, mesh.Options{Listeners: []mesh.Protocol{mesh.TLS, mesh.TCP}})
	gateway := testkit.StartGateway(t, "--route", "localhost="+m.HopAddr(mesh.WSS))
	node := m.Join(mesh.NodeOptions{Peer: fmt.Sprintf("wss://localhost:%d", testkit.Port(t, gateway.Addr()))})
	hopLinks := m.Hop.Links()
	doctor := []string{"doctor", "--receptor-config", node.ConfigFile}

	doctorHealthy.check(t, doctor...)
	doctorHealthy.check(t, append(doctor, "tls://"+m.HopAddr(mesh.TLS))...)
	doctorCase{step: "websocket", cause: "tcp-listener"}.check(t, append(doctor, "--address", m.HopAddr(mesh.TLS))...)
	doctorCase{step: "tls_passthrough", cause: "tcp-listener without TLS"}.check(t, append(doctor, "--address", m.HopAddr(mesh.TCP))...)
	doctorCase{step: "receptor", cause: "no Receptor message", fix: "ws-peer"}.check(t, append(doctor, "tls://"+m.HopAddr(mesh.WSS))...)
	foreign := testkit.CertFiles(t, testkit.NewCA(t, "other CA").Node("exec"))
	doctorCase{step: "client_certificate", cause: `only "mesh CA"`}.check(t, append(doctor, "--cert", foreign.Cert, "--key", foreign.Key)...)

	if err := m.Ping(node.ID); err != nil || node.Links() != 1 || m.Hop.Links() != hopLinks || strings.Contains(m.Hop.Log(), "already connected") {
		t.Errorf("the doctor disturbed the mesh: ping gave %v, and the node has made %d links", err, node.Links())
	}
}

func TestDoctorWritesForPeople(t *testing.T) {
	t.Parallel()
	path := newDoctorPath(t)
	path.startGateway()
	for _, test := range []struct {
		args []string
		code int
		want []string
	}{
		{path.args(), 0, []string{"pass     Receptor", " ms  ", `"hop"`, "The path to the mesh works."}},
		{[]string{"doctor", doctorHost, "--address", path.ingress}, 0, []string{"pass     TLS passthrough", "skipped  WebSocket", "Give --ca, --cert and --key"}},
		{[]string{"doctor", "wss://" + path.ingress}, 1, []string{"fail     SNI route", "skipped  Receptor              0.0 ms\n", "\nCause: ", "\nFix: "}},
	} {
		result := testkit.Run(t, test.args...)
		if result.Code != test.code || slices.ContainsFunc(test.want, func(text string) bool { return !strings.Contains(result.Stdout, text) }) {
			t.Errorf("want exit %d and %q, got %v", test.code, test.want, result)
		}
		t.Log(result.Stdout)
	}
}

func TestDoctorNamesBadUsage(t *testing.T) {
	t.Parallel()
	listenerOnly := testkit.WriteFile(t, t.TempDir(), "receptor.conf", "- node: hop\n- ws-listener: {port: 27199}\n")
	for want, args := range map[string][]string{
		"needs a URL":       {},
		"one URL":           {"localhost", "localhost"},
		"scheme":            {"udp://localhost"},
		"--address":         {"localhost", "--address", "localhost"},
		"--cert and --key":  {"localhost", "--cert", listenerOnly},
		"--ca":              {"localhost", "--ca", "missing.crt"},
		"--timeout":         {"localhost", "--timeout", "0s"},
		"--receptor-config": {"--receptor-config", "missing.conf"},
		"no ws-peer":        {"--receptor-config", listenerOnly},
	} {
		if result := testkit.Run(t, append([]string{"doctor"}, args...)...); result.Code != 2 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%v: want exit 2 and %q, got %v", args, want, result)
		}
	}
}
