package e2e

import (
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

type liveConnection = admin.Connection

func statusOf(t *testing.T, gateway *testkit.Gateway, filters ...string) (status admin.Status) {
	t.Helper()
	result := gateway.Control(append([]string{"status", "--json"}, filters...)...)
	if err := json.Unmarshal([]byte(result.Stdout), &status); err != nil || result.Code != 0 {
		t.Fatal(err, result)
	}
	return status
}

func TestStatusTracesAHopsLogLineAndDisconnectClosesIt(t *testing.T) {
	t.Parallel()
	ca := testkit.NewCA(t, "mesh")
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", "mesh.example.com"), Manual: true})
	gateway := testkit.StartGateway(t, "--route", "mesh.example.com="+hop.Addr)
	peer := testkit.Peer{Address: gateway.Addr(), Host: "mesh.example.com", Cert: ca.Node("exec")}
	wanted, seenByHop := peer.Connect(t), hop.Accept().Conn.RemoteAddr().String()
	bystander := peer.Connect(t)

	found := statusOf(t, gateway, "--backend-local", seenByHop).Connections
	if len(found) != 1 || found[0].Peer.String() != wanted.Conn.LocalAddr().String() {
		t.Fatalf("got %+v", found)
	}
	if text := gateway.Control("status").Stdout; !strings.Contains(text, seenByHop) {
		t.Errorf("%s is not in\n%s", seenByHop, text)
	}
	var raw struct{ Connections []testkit.LogLine }
	if err := json.Unmarshal([]byte(gateway.Control("status", "--json").Stdout), &raw); err != nil {
		t.Fatal(err)
	}

	id := fmt.Sprint(found[0].ID)
	if result := gateway.Control("disconnect", id); result.Code != 0 {
		t.Fatal(result)
	}
	if _, err := wanted.Receive(); err == nil {
		t.Error("the peer is still connected")
	}
	logged := gateway.WaitClosed("disconnected")
	for _, key := range []string{"id", "peer", "sni", "route", "backend", "backend_local"} {
		if got := raw.Connections[0].Text(key); got == "" || got != logged.Text(key) {
			t.Errorf("%s is %q in status and %q in the log", key, got, logged.Text(key))
		}
	}
	if left := statusOf(t, gateway).Connections; len(left) != 1 || left[0].Peer.String() != bystander.Conn.LocalAddr().String() {
		t.Errorf("got %+v", left)
	}
	if result := gateway.Control("disconnect", id); result.Code != 1 || !strings.Contains(result.Stderr, "no connection has the ID") {
		t.Error(result)
	}
}

func TestStatusAndDisconnectNameTheirErrors(t *testing.T) {
	t.Parallel()
	socket := testkit.ShortDir(t) + "/none.sock"
	env := []string{"MESHGATE_CONTROL_SOCKET=" + socket, "MESHGATE_ROUTE=mesh.example.com=hop"}
	for _, test := range []struct {
		args, says string
		code       int
	}{
		{"status", "no gateway is listening on " + socket, 1},
		{"status --peer site-7", "--peer", 2},
		{"status --route a=b", "--route", 2},
		{"disconnect", "one connection ID", 2},
		{"disconnect seven", `"seven" is not a connection ID`, 2},
	} {
		result := testkit.RunEnv(t, env, strings.Fields(test.args)...)
		if result.Code != test.code || !strings.Contains(result.Stderr, test.says) {
			t.Errorf("%s: %v", test.args, result)
		}
	}
}

func TestStatusPageLogsAndMetricsKeepAPeersTextAsText(t *testing.T) {
	t.Parallel()
	const hostile = "<script>evil</script>\nforged\x1b[2J\u009b"
	ca := testkit.NewCA(t, "mesh")
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", "127.0.0.1")})
	files := testkit.CertFiles(t, ca.Node("relay", "relay.example.com"))
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Args: []string{"--status-page"}, Config: fmt.Sprintf(
		"routes:\n- {host: relay.example.com, backends: [%q], relay: {cert: %q, key: %q, client_ca: %q}}\n",
		hop.Addr, files.Cert, files.Key, files.CA)})

	testkit.Peer{Address: gateway.Addr(), Host: "relay.example.com", Cert: ca.Node("node" + hostile)}.Connect(t)
	if conn, err := tls.DialWithDialer(&net.Dialer{Timeout: testkit.Patience}, "tcp", gateway.Addr(), &tls.Config{ServerName: "sni" + hostile}); err == nil {
		_ = conn.Close()
		t.Fatal("the name was routed")
	}
	testkit.Eventually(t, "status to show the node and the refusal", func() bool {
		status := statusOf(t, gateway)
		return len(status.Refusals) > 0 &&
			slices.ContainsFunc(status.Connections, func(conn liveConnection) bool { return conn.Node == "node"+hostile })
	})
	gateway.WaitLog("connection closed")

	_, page := gateway.Get("/")
	for name, output := range map[string]string{
		"status": gateway.Control("status").Stdout, "status --json": gateway.Control("status", "--json").Stdout,
		"the page": page, "the log": gateway.Process.Log(),
	} {
		if !strings.Contains(output, "evil") || strings.ContainsAny(output, "\x1b\u009b") || strings.Contains(output, "\nforged") {
			t.Errorf("%s: %q", name, output)
		}
	}
	if strings.Contains(page, "<script>evil") || strings.Count(page, "<script") != 1 {
		t.Errorf("the page holds a peer's script: %s", page)
	}
	if _, exposition := gateway.Get("/metrics"); strings.Contains(exposition, "evil") {
		t.Errorf("a peer's text is in a label: %s", exposition)
	}
}

func TestStatusAndThePageSayFirstThatAReloadFailedOrADrainBegan(t *testing.T) {
	t.Parallel()
	ca := testkit.NewCA(t, "mesh")
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", "mesh.example.com")})
	config := fmt.Sprintf("limits: {max_buffer_memory: 64MiB}\ntimeouts: {drain: 10m}\nroutes: [{host: mesh.example.com, backends: [%q]}]\n", hop.Addr)
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Args: []string{"--status-page"}, Config: config})
	link := testkit.Peer{Address: gateway.Addr(), Host: "mesh.example.com", Cert: ca.Node("exec")}.Connect(t)
	defer link.Close()
	leadsWith := func(problem string) {
		t.Helper()
		testkit.Eventually(t, problem, func() bool {
			_, page := gateway.Get("/")
			return strings.HasPrefix(gateway.Control("status").Stdout, "Trouble: "+problem) && strings.Contains(page, `class="bad">Trouble: `+problem)
		})
	}

	gateway.WriteConfig("routse: []\n")
	leadsWith("the last reload failed")
	got := statusOf(t, gateway)
	if got.Config.SHA256 != fmt.Sprintf("%x", sha256.Sum256([]byte(config))) || !strings.Contains(got.Config.ReloadError, "routse") {
		t.Errorf("got %+v", got.Config)
	}
	if got.MaxBufferMemory != 64<<20 || gateway.Metric("meshgate_buffer_memory_limit_bytes") != 64<<20 ||
		!strings.Contains(gateway.Control("status").Stdout, "of 64.0 MiB of buffer memory") {
		t.Errorf("the budget is not shown: %+v", got)
	}
	gateway.WriteConfig(config)
	testkit.Eventually(t, "the problem to go", func() bool { return len(statusOf(t, gateway).Problems) == 0 })
	if runtime.GOOS != "windows" {
		gateway.Signal(syscall.SIGTERM)
		leadsWith("the gateway is draining")
	}
}

func TestASilentHopIsDownAndAStandbyIsNotTriedYet(t *testing.T) {
	t.Parallel()
	ca, address := testkit.NewCA(t, "mesh"), testkit.FreeAddr(t)
	silent := must.Get(net.Listen("tcp", address)) // The kernel accepts for it.
	defer silent.Close()
	config := func(reply string) string {
		return fmt.Sprintf("timeouts: {backend_reply: %s}\nroutes: [{host: mesh.example.com, backends: [%q]}, {host: standby.example.com, backends: [%q]}]\n",
			reply, address, "127.0.0.1:1")
	}
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: config("100ms")})
	peer := testkit.Peer{Address: gateway.Addr(), Host: "mesh.example.com", Cert: ca.Node("exec")}
	shows := func(pattern string) {
		t.Helper()
		testkit.Eventually(t, pattern, func() bool { return regexp.MustCompile(pattern).MatchString(gateway.Control("status").Stdout) })
	}
	if _, err := peer.Dial(); err == nil {
		t.Fatal("the silent hop answered")
	}
	shows(`mesh.example.com +down .* sent nothing`)
	shows(`standby.example.com +not tried yet`)
	gateway.WaitMetric(0, "meshgate_backend_up", "backend", address)

	_ = silent.Close()
	testkit.StartHop(t, testkit.HopOptions{Address: address, Cert: ca.Node("hop", "mesh.example.com")})
	gateway.WriteConfig(config("1m"))
	gateway.WaitLog("reloaded")
	peer.Connect(t)
	shows(`mesh.example.com +up +\S+ ago`)
}
