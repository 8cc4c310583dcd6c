package doctor

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha1"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gobwas/ws"

	"github.com/meshgate/meshgate/internal/receptor"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/pki"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// bundleConfig is a node's file in the manner of AWX's install bundle.
const bundleConfig = `---
- node:
    id: NODE
    datadir: DIR/data
- work-verification:
    publickey: DIR/work.pub
- log-level: info
- control-service:
    service: control
    filename: DIR/receptor.sock
    permissions: 0660
    tls: tls_server
- tls-server:
    name: tls_server
    cert: DIR/node.crt
    key: DIR/node.key
    clientcas: DIR/node-ca.crt
    requireclientcert: true
- tls-client:
    name: tls_client
    cert: DIR/node.crt
    key: DIR/node.key
    rootcas: DIR/node-ca.crt
    insecureskipverify: false
- work-command:
    worktype: ansible-runner
    command: cat
    verifysignature: true
- ws-peer:
    address: wss://HOP
    tls: tls_client
    redial: true
`

const version2Config = `version: 2
node: {id: NODE, datadir: DIR/data}
log-level: {level: info}
control-services: [{service: control, filename: DIR/receptor.sock}]
tls-clients: [{name: mesh, cert: DIR/node.crt, key: DIR/node.key, rootcas: DIR/node-ca.crt}]
work-commands: [{worktype: ansible-runner, command: cat}]
ws-peers: [{address: 'wss://HOP', tls: mesh}]
`

var workKey = sync.OnceValue(func() string {
	key := must.Get(x509.MarshalPKIXPublicKey(&must.Get(rsa.GenerateKey(rand.Reader, 2048)).PublicKey))
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: key}))
})

// configCase replaces from with to in bundleConfig, or else appends to. If
// Receptor would not join then, cause is part of what the doctor says.
type configCase struct{ from, to, cause string }

var configCases = []configCase{
	{},
	{"redial: true", "Redial: 'yes'\n    allowedpeers: hop\n    cost: 1.0", ""},
	{"redial: true", "allowedpeers: [other, hop]", ""},
	{"redial: true", "allowedpeers:", ""},
	{"redial: true", "redial: on", ""},
	{"", "- trace\n- local-only\n- tcp-listener: {port: 0, bindaddr: 127.0.0.1}", ""},
	{"", "- work-signing: {privatekey: DIR/node.key, tokenexpiration: 1m}", ""},
	{"    datadir", "    maxidleconnectiontimeout: 5m\n    firewallrules: [{action: Drop, fromnode: x}]\n    datadir", ""},
	{"", "- work-kubernetes: {worktype: k, authmethod: runtime, allowruntimeauth: true, allowruntimepod: true}", ""},

	{"redial: true", "redial:", "redial of ws-peer has no value"},
	{"command: cat", "command: cat\n    params:", "params of work-command has no value"},
	{"redial: true", "redial: 1", "must be true or false"},
	{"redial: true", "redial: 'on'", "must be true or false"},
	{"redial: true", "redail: true", `"redail" is not a key of ws-peer`},
	{"redial: true", "cost: 0", "above 0"},
	{"redial: true", "allowedpeers: [other]", `allowedpeers has "other"`},
	{"redial: true", "allowedpeers: []", "allowedpeers has no name"},
	{"redial: true", "allowedpeers: other, hop", `allowedpeers has "other, hop"`},
	{"redial: true", "allowedpeers: [HOP-1, true]", "a list of names"},
	{"redial: true", "extraheader: 'Origin: https://other'", "403"},
	{"redial: true", "extraheader: 'Upgrade: h2c'", "sets itself"},
	{"    tls: tls_client\n", "", "has no tls-client"},
	{"- ws-peer", "- WS-Peer", `"WS-Peer" is not an entry`},
	{"- ws-peer", "- wss-peer", `"wss-peer" is not an entry`},
	{"", "- wss-listener: {port: 0}", `"wss-listener" is not an entry`},
	{"", "- tcp-listener: 27199", "keys and values"},
	{"", "- tcp-listener: {bindaddr: 127.0.0.1}", "lacks the key port"},
	{"", "- tcp-listener: {bindaddr: 127.0.0.1, port: 99999}", "up to 65535"},
	{"", "- tcp-listener: {bindaddr: 127.0.0.1, port: 0, tls: tls_client}", `no tls-server is named "tls_client"`},
	{"", "- log-level: debug", "log-level is there again"},
	{"", "- version", "a command of its own"},
	{"", "-", "has no name"},
	{"", "- trace:\n  local-only:", "2 names"},
	{"", "- control-service: {service: control}", `service "control" is there again`},
	{"", "- work-command: {worktype: ansible-runner, command: cat}", "is there again"},
	{"", "- work-signing: {privatekey: DIR/none, tokenexpiration: 1m}", "none, does not exist"},
	{"", "- work-signing: DIR/node.key", "tokenexpiration"},
	{"", "- work-kubernetes: {worktype: k, image: a}", "needs a namespace"},
	{"", "- tls-client: {name: spare, rootcas: DIR/node-ca.crt}", "lacks the key cert"},
	{"", "- tls-client: {name: spare, cert: DIR/none, key: DIR/none}", "cannot be used"},
	{"log-level: info", "log-level: verbose", "not a valid level"},
	{"service: control", "service: controller", "longer than 8"},
	{"DIR/receptor.sock", "DIR/run/receptor.sock", "the socket's folder"},
	{"publickey: DIR/work.pub", "publickey: DIR/work.pem", "work.pem, does not exist"},
	{"- work-verification:\n    publickey: DIR/work.pub\n", "", "no key to verify with"},
	{"clientcas: DIR/node-ca.crt", "clientcas: DIR/none", "CA file of a tls-server"},
	{"tls_server\n    cert: DIR/node.crt", "tls_server\n    cert: DIR/bom.crt", "not plain PEM"},
	{"tls_client\n    cert: DIR/node.crt", "tls_client\n    cert: DIR/bom.crt", "not plain PEM"},
	{"tls_client\n    cert: DIR/node.crt", "tls_client\n    cert: DIR/key-first.pem", "must begin with the certificate"},
	{"rootcas: DIR/node-ca.crt", "rootcas: DIR/bom-ca.crt", "not plain PEM"},
	{"id: NODE", "id: other", `this node is "other"`},
	{"id: NODE", "id: no", `this node is "false"`},
	{"id: NODE", "id: localhost", "reserved"},
	{"    datadir", "    maxidleconnectiontimeout: 10s\n    datadir", "21s or more"},
	{"    datadir", "    firewallrules: [{action: allow}]\n    datadir", "action of a firewall rule"},
	{"id: NODE", "id: exec+1", "letters, digits"},
	{"- node:\n    id: NODE\n    datadir: DIR/data\n", "", "no node entry"},
	{"- ws-peer:\n    address: wss://HOP\n    tls: tls_client\n    redial: true\n", "", "no peer and no listener"},
	{bundleConfig, version2Config, ""},
	{bundleConfig, strings.Replace(version2Config, "version: 2", "# version: 2", 1), ""},
	{bundleConfig, strings.Replace(version2Config, "tls: mesh", "tls: mesh, cost: -1", 1), "no peer and no listener"},
	{bundleConfig, version2Config + "colour: blue\ntcp-listeners: [{port: 99999}]", ""},
	{bundleConfig, strings.Replace(version2Config, "ws-peers", "ws-peer", 1), "passes over ws-peer"},
	{bundleConfig, strings.Replace(version2Config, "ws-peers", "x", 1), "no peer and no listener"},
	{bundleConfig, "node: {id: NODE}\nws-peers: [{address: 'wss://HOP'}]", "not a list of entries"},
}

// write makes a node's files, and returns the name of its config.
func (c configCase) write(t *testing.T, ca *testkit.CA, node, hop string) string {
	dir, leaf := testkit.ShortDir(t), ca.Node(node)
	must.Get(leaf.WriteFiles(dir, "node"))
	testkit.WriteFile(t, dir, "bom.crt", "\ufeff"+string(leaf.CertPEM))
	testkit.WriteFile(t, dir, "bom-ca.crt", "\ufeff"+string(ca.PEM()))
	testkit.WriteFile(t, dir, "key-first.pem", string(leaf.KeyPEM)+string(leaf.CertPEM))
	testkit.WriteFile(t, dir, "work.pub", workKey())
	testkit.WriteFile(t, dir, "edited.pub", workKey()+"\n")
	must.Succeed(t, os.Chmod(testkit.WriteFile(t, dir, "stale", "#!/no/such/python3\n"), 0o755))
	text := bundleConfig + c.to + "\n"
	if c.from != "" {
		text = strings.Replace(bundleConfig, c.from, c.to, 1)
	}
	name := "receptor.conf"
	if strings.Contains(text, "version: 2") {
		name = "receptor.yaml"
	}
	return testkit.WriteFile(t, dir, name, strings.NewReplacer("DIR", dir, "NODE", node, "wss://HOP", "wss://"+hop).Replace(text))
}

// examine returns what the doctor says of a file, and whether it passes it.
func examine(t *testing.T, file string, s receptor.Release) (said string, ok bool) {
	node, err := receptor.ReadConfig(file)
	if err != nil {
		return err.Error(), false
	}
	report := must.Get(Run(t.Context(), node.Peers, Options{Timeout: testkit.Patience, Node: node, Release: s}))
	return text(report), report.OK
}

func (c configCase) expect(t *testing.T, file string, s receptor.Release) {
	said, ok := examine(t, file, s)
	if ok != (c.cause == "") || !strings.Contains(said, c.cause) || ok != strings.Contains(said, "path to the mesh works") || strings.Contains(said, "%!") {
		t.Errorf("%q: want %q, got:\n%s", c.to, cmp.Or(c.cause, "a pass"), said)
	}
}

func TestWhatWouldKeepANodeOutIsFound(t *testing.T) {
	t.Parallel()
	ca := testkit.NewCA(t, "mesh CA")
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", "127.0.0.1")})
	unasked := receptor.AskRelease(t.Context(), "no-such-receptor")
	for _, c := range configCases {
		file := c.write(t, ca, "exec", hop.Addr)
		// With no Receptor to ask, a name that is new to the doctor may be right.
		if strings.HasSuffix(c.cause, "is not a key of ws-peer") || strings.HasPrefix(c.cause, `"wss-`) {
			if said, ok := examine(t, file, unasked); !ok || !strings.Contains(said, c.cause) {
				t.Errorf("%q: want the warning %q, got:\n%s", c.to, c.cause, said)
			}
			continue
		}
		c.expect(t, file, unasked)
	}
	misspelt := configCase{"redial", "redail", ""}.write(t, ca, "exec", hop.Addr)
	if said, ok := examine(t, misspelt, unasked); !ok || !strings.Contains(said, `Warning: On line 32, "redail"`) || !strings.Contains(said, "Write redial") {
		t.Errorf("with no receptor to ask, got:\n%s", said)
	}
}

// withEachReceptor runs a test for each release in CI, beside a hop of that release.
func withEachReceptor(t *testing.T, test func(t *testing.T, program string, m *testkit.Mesh)) {
	t.Parallel()
	for _, name := range []string{"receptor", "receptor-1.5"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			program := testkit.Program(t, name)
			m := testkit.StartMesh(t, mesh.Options{Receptor: program, HopOnly: true})
			test(t, program, m)
		})
	}
}

func TestTheDoctorAgreesWithReceptor(t *testing.T) {
	withEachReceptor(t, func(t *testing.T, program string, m *testkit.Mesh) {
		ca, release := m.CA, receptor.AskRelease(t.Context(), program)
		for i, c := range configCases {
			t.Run(fmt.Sprint(i), func(t *testing.T) {
				t.Parallel()
				file := c.write(t, ca, fmt.Sprint("exec-", i), m.HopAddr(mesh.WSS))
				c.expect(t, file, release)
				if log, joined := runReceptor(t, program, file); joined != (c.cause == "") {
					t.Errorf("%q: joined is %t, with the log:\n%s", c.to, joined, process.Tail(log))
				}
			})
		}
	})
}

func TestEachReleaseHasItsOwnOldestTLS(t *testing.T) {
	withEachReceptor(t, func(t *testing.T, program string, _ *testkit.Mesh) {
		ca := testkit.NewCA(t, "mesh CA")
		config := ca.Node("hop", "127.0.0.1").ServerConfig()
		config.MaxVersion = tls.VersionTLS12
		hop := testkit.StartHop(t, testkit.HopOptions{TLS: config})
		for _, c := range []configCase{
			{}, {from: "insecureskipverify", to: "mintls13"}, {from: "insecureskipverify: false", to: "mintls13: true"},
			{from: bundleConfig, to: version2Config},
		} {
			file := c.write(t, ca, "exec", hop.Addr)
			said, ok := examine(t, file, receptor.AskRelease(t.Context(), program))
			if log, joined := runReceptor(t, program, file); joined != ok {
				t.Errorf("%q: joined is %t, with the log:\n%s\nThe doctor said:\n%s", c.to, joined, process.Tail(log), said)
			}
		}
	})
}

// These are the shapes of file that Receptor's manual shows. They start or not, and have no hop to join.
func TestTheDoctorAgreesWithReceptorOnItsManualsFiles(t *testing.T) {
	withEachReceptor(t, func(t *testing.T, program string, m *testkit.Mesh) {
		const node = "node: {id: NODE, datadir: DIR/data}\nlog-level: {level: Debug}\n# version: 2\n"
		for _, text := range []string{
			node,
			node + "local-only: {local: true}",
			node + "tcp-listeners: [{port: 0, bindaddr: 127.0.0.1, cost: 1.0, nodecost: {east: 1.5}}]",
			node + "udp-listeners: [{port: 0, bindaddr: 127.0.0.1}]",
			node + "ws-listeners: [{port: 0, bindaddr: 127.0.0.1}]",
			node + "ws-listeners: [{port: 0, bindaddr: 127.0.0.1, path: /}]",
			node + "tcp-listeners: [{port: 0, bindaddr: 127.0.0.1, tls: a}]\ntls-servers: [{name: a, cert: DIR/node.crt, key: DIR/node.key}]",
			node + "tcp-listeners: [{port: 0, bindaddr: 127.0.0.1, tls: a}]\ntls-servers: [{name: a, cert: DIR/none, key: DIR/none}]",
			node + "control-services: [{service: control, filename: DIR/receptor.sock}]",
			"- node: {id: NODE, datadir: DIR/data}\n- log-level: debug\n- local-only:",
			"- node: {id: NODE, datadir: DIR/data}\n- log-level: debug\n- control-service: {filename: DIR/receptor.sock}",
		} {
			file := configCase{from: bundleConfig, to: text}.write(t, m.CA, "exec", "")
			said, ok := examine(t, file, receptor.AskRelease(t.Context(), program))
			node := startReceptor(t, program, file)
			testkit.Eventually(t, "the node to start or exit", func() bool { return node.Exited() || strings.Contains(node.Log(), started) })
			if strings.Contains(node.Log(), started) != ok {
				t.Errorf("%q: Receptor logged:\n%s\nThe doctor said:\n%s", text, process.Tail(node.Log()), said)
			}
		}
	})
}

// jobCases let the node join. If it could take no job then, cause is part of what the doctor says.
var jobCases = []configCase{
	{},
	{"DIR/data", "DIR/not/made/yet", ""},
	{"command: cat", "command: no-such-runner", `"no-such-runner" is not on the PATH`},
	{"command: cat", "command: cat -u", `"cat -u" is not on the PATH`},
	{"command: cat", "command: DIR/none", "no such file"},
	{"command: cat", "command: DIR/node.crt", "permission denied"},
	{"command: cat", "command: DIR/stale", "/no/such/python3"},
	{"DIR/data", "DIR/node.crt/data", "the datadir cannot be written"},
	{"DIR/data", "/proc/receptor", "the datadir cannot be written"},
}

func TestWhatWouldFailEveryJobIsFound(t *testing.T) {
	t.Parallel()
	ca := testkit.NewCA(t, "mesh CA")
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", "127.0.0.1")})
	for _, c := range slices.Concat(jobCases, []configCase{
		{"DIR/work.pub", "DIR/node-ca.crt", "one RSA PUBLIC KEY"},
		{"DIR/work.pub", "DIR/edited.pub", "blank line"},
		{"service: control", "service: other", "no control-service named control"},
	}) {
		c.expect(t, c.write(t, ca, "exec", hop.Addr), receptor.Release{})
	}
}

func TestTheDoctorAgreesWithReceptorOnJobs(t *testing.T) {
	withEachReceptor(t, func(t *testing.T, program string, m *testkit.Mesh) {
		for i, c := range jobCases {
			t.Run(fmt.Sprint(i), func(t *testing.T) {
				t.Parallel()
				file := c.write(t, m.CA, fmt.Sprint("exec-", i), m.HopAddr(mesh.WSS))
				if log, joined := runReceptor(t, program, file); !joined {
					t.Fatal(log)
				}
				c.expect(t, file, receptor.AskRelease(t.Context(), program))
				if said, _ := examine(t, file, receptor.Release{}); strings.Contains(said, "no Receptor is seen") {
					t.Errorf("the running node was not found:\n%s", said)
				}
				if outcome := runJob(t, filepath.Dir(file)); strings.Contains(outcome, "Succeeded") != (c.cause == "") {
					t.Errorf("%q: the job ended with %s", c.to, outcome)
				}
			})
		}
	})
}

// runJob gives the node in a folder an empty job, and returns its last word on it.
func runJob(t *testing.T, dir string) (outcome string) {
	ask := func(command string) string {
		conn := must.Get(net.Dial("unix", filepath.Join(dir, "receptor.sock"))).(*net.UnixConn)
		defer conn.Close()
		must.Get(fmt.Fprintln(conn, command))
		must.Succeed(t, errors.Join(conn.SetDeadline(time.Now().Add(testkit.Patience)), conn.CloseWrite()))
		return string(must.Get(io.ReadAll(conn)))
	}
	if outcome = ask("work submit localhost ansible-runner"); strings.Contains(outcome, "ERROR") {
		return outcome
	}
	testkit.Eventually(t, "the job to end", func() bool {
		outcome = ask("work list")
		return strings.Contains(outcome, "Succeeded") || strings.Contains(outcome, "Failed")
	})
	return outcome
}

const started = "Initialization complete"

func startReceptor(t *testing.T, program, file string) *process.Process {
	argv := []string{program, "--config", file}
	if filepath.Ext(file) == ".yaml" {
		argv = append(argv, "--config-v2")
	}
	node := must.Get(process.Start(process.Command(argv, nil), filepath.Join(filepath.Dir(file), "log")))
	t.Cleanup(func() { node.Kill() })
	return node
}

// runReceptor returns once a node has joined, exited, or failed its first dial.
func runReceptor(t *testing.T, program, file string) (log string, joined bool) {
	node := startReceptor(t, program, file)
	testkit.Eventually(t, "the node to join or fail", func() bool {
		exited := node.Exited()
		log = node.Log()
		joined = !exited && strings.Contains(log, started) && strings.Contains(log, "Connection established with hop")
		return joined || exited || slices.ContainsFunc([]string{"Backend connection failed", "rejected", "Backend error"},
			func(failure string) bool { return strings.Contains(log, failure) })
	})
	return log, joined
}

func TestAnUnreadableFileSaysToUseSudo(t *testing.T) {
	if os.Geteuid() <= 0 {
		t.Skip("skipped: this user can read any file")
	}
	s := newRig(t)
	must.Succeed(t, os.Chmod(s.Key, 0))
	report := s.run()
	expect(t, report, "client_certificate", Fail, "permission denied")
	if _, err := receptor.ReadConfig(s.Key); !strings.Contains(text(report), "sudo -u awx") || !strings.Contains(fmt.Sprint(WithFix(err)), "sudo -u awx") {
		t.Errorf("got %v, and:\n%s", err, text(report))
	}
}

func stepOf(report Report, name string) Step {
	return report.Steps[slices.IndexFunc(report.Steps, func(step Step) bool { return step.Name == name })]
}

func TestCertificatesNearTheirEnd(t *testing.T) {
	t.Parallel()
	end := time.Now().Add(2*day + time.Hour).Truncate(time.Second)
	for name, shorten := range map[string]func(*rig){
		"client_certificate": func(s *rig) { s.use(s.ca.Issue(pki.Request{NodeIDs: []string{"exec"}, NotAfter: end})) },
		"hop_certificate": func(s *rig) {
			s.startHop(testkit.HopOptions{Cert: s.ca.Issue(pki.Request{NodeIDs: []string{"hop"}, Hosts: []string{meshName}, NotAfter: end})})
		},
	} {
		s := newRig(t)
		if report := s.run(); report.Warnings > 0 || stepOf(report, name).Expires.IsZero() {
			t.Errorf("with a year left: %+v", report)
		}
		shorten(s)
		s.options.MinValidity = day
		report := s.run()
		if step := stepOf(report, name); !report.OK || report.Warnings != 1 || !step.Expires.Equal(end) || !strings.Contains(text(report), "Warning: "+step.Warning) {
			t.Errorf("with two days left: %+v", report)
		}
		s.options.MinValidity = 3 * day
		expect(t, s.run(), name, Fail, "expires in 2 days")
	}
}

// hopWithClock greets over TLS 1.3, by a clock that is ahead. It gives the date in its upgrade, or only when asked.
func (s *rig) hopWithClock(ahead time.Duration, inUpgrade bool) {
	config := s.hopCert.ServerConfig()
	config.ClientAuth = tls.RequestClientCert
	s.options.Address = listen(s.t, config, func(conn net.Conn) {
		request, err := http.ReadRequest(bufio.NewReader(conn))
		if err != nil {
			return
		}
		date := "Date: " + time.Now().Add(ahead).UTC().Format(http.TimeFormat) + "\r\n"
		if request.Method == http.MethodOptions {
			fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\n%sContent-Length: 0\r\n\r\n", date)
			return
		}
		if !inUpgrade {
			date = ""
		}
		accept := sha1.Sum([]byte(request.Header.Get("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
		fmt.Fprintf(conn, "HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: %s\r\n%s\r\n%s",
			base64.StdEncoding.EncodeToString(accept[:]), date, ws.MustCompileFrame(ws.NewBinaryFrame(testkit.RouteUpdate("hop"))))
		_, _ = io.Copy(io.Discard, conn)
	})
}

func TestAClockThatIsOff(t *testing.T) {
	t.Parallel()
	for _, inUpgrade := range []bool{true, false} {
		for ahead, want := range map[time.Duration]string{0: "", 3 * day: "3 days behind", -3 * day: "3 days ahead of"} {
			s := newRig(t)
			s.hopWithClock(ahead, inUpgrade)
			step := stepOf(s.run(), "receptor")
			if step.Result != Pass || step.ClockOffset == nil || !strings.Contains(step.Warning, want) || (want == "") != (step.Warning == "") {
				t.Errorf("with the hop %v ahead: %+v", ahead, step)
			}
		}
	}
	s := newRig(t)
	s.hopCert = s.ca.Issue(pki.Request{NodeIDs: []string{"hop"}, Hosts: []string{meshName}, NotAfter: time.Now().Add(-day), NotBefore: time.Now().Add(-9 * day)})
	s.hopWithClock(-3*day, false)
	expect(t, s.run(), "hop_certificate", Fail, "only by that clock")
}

func TestAProxyThatReceptorCannotUse(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"https", "socks5h"} {
		s := newRig(t)
		s.options.proxyFor = func(*url.URL) (*url.URL, error) { return &url.URL{Scheme: scheme, Host: s.options.Address}, nil }
		expect(t, s.run(), "tcp", Fail, "Receptor cannot use")
	}
}
