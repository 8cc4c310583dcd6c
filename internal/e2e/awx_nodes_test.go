package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

const awxToken = "Zq7s3cretT0kenOfAnAuditor"

// startRecordedAWX serves the replies of a real AWX, with hostile text added to a node's error,
// and returns a config block for it. While hung is set, it answers nothing.
func startRecordedAWX(t *testing.T, hung *atomic.Bool) (block, tokenFile string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case hung.Load():
			<-r.Context().Done()
		case r.Header.Get("Authorization") != "Bearer "+awxToken:
			http.Error(w, r.Header.Get("Authorization"), http.StatusUnauthorized)
		default:
			reply := string(must.Get(os.ReadFile("../awx/testdata/" + path.Base(r.URL.Path) + ".json")))
			fmt.Fprint(w, strings.Replace(reply, "$PATH", `$PATH\u001b[2J<img src=x>\u202e`+awxToken, 1))
		}
	}))
	t.Cleanup(server.Close)
	tokenFile = testkit.WriteFile(t, t.TempDir(), "awx.token", "\ufeff"+awxToken+"\r\n")
	return fmt.Sprintf("awx: {url: %q, token_file: %q, interval: 1s}\n", server.URL, tokenFile), tokenFile
}

func TestNodesAgreeWithAWX(t *testing.T) {
	t.Parallel()
	var hung atomic.Bool
	block, tokenFile := startRecordedAWX(t, &hung)
	ca := testkit.NewCA(t, "mesh")
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", "127.0.0.1")})
	files := testkit.CertFiles(t, ca.Node("gateway", "mesh-p1.example.com"))
	routes := fmt.Sprintf("routes: [{host: '*.example.com', backends: [%q], relay: {cert: %q, key: %q, client_ca: %q}}]\n",
		hop.Addr, files.Cert, files.Key, files.CA)
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Args: []string{"--status-page"}, Config: routes + block})
	connect := func(id string) {
		link := testkit.Peer{Address: gateway.Addr(), Host: "mesh-p1.example.com", Cert: ca.Node(id)}.Connect(t)
		must.Succeed(t, link.Echo(1<<10))
	}
	for _, id := range []string{"p1-a", "p1-b", "removed"} {
		connect(id)
	}
	gateway.WaitMetric(1, "meshgate_awx_up")
	gateway.WaitMetric(1, "meshgate_nodes_unknown_to_awx")
	gateway.WaitMetric(1, "meshgate_node_awx_jobs_running", "node", "p1-a")
	gateway.WaitMetric(2, "meshgate_node_awx_ready")
	gateway.WaitMetric(2, "meshgate_node_awx_enabled")

	text, asJSON := gateway.Control("nodes").Stdout, gateway.Control("nodes", "--json").Stdout
	status := gateway.Control("status").Stdout
	_, page := gateway.Get("/")
	_, metrics := gateway.Get("/metrics")
	testkit.WantText(t, text, "3 connected, 0 failing, 1 absent; 1 node is unavailable in AWX; 1 node is unknown to AWX",
		"not listed", "disabled", `AWX says: Receptor error from p1-b, detail: exec: "ansible-runner-gone"`, "Fix for removed")
	testkit.WantText(t, asJSON, `"read_at"`, `"error": ""`, `"jobs_running": 1`, `"enabled": false`, `"unknown_to_awx": true`)
	testkit.WantText(t, page, "1 node is unavailable in AWX", "&lt;img src=x&gt;")
	if strings.Contains(status, "is absent") || strings.Contains(status, "expiry") {
		t.Errorf("a disabled node is no trouble, and no certificate expires:\n%s", status)
	}

	must.Succeed(t, os.WriteFile(tokenFile, []byte(awxToken+"-revoked"), 0o600))
	gateway.WaitMetric(0, "meshgate_awx_up")
	refused, check := gateway.Control("nodes").Stdout, testkit.Run(t, "check", "--no-service", "--config", gateway.ConfigFile)
	testkit.WantText(t, refused, "AWX cannot be read: AWX refuses the token", "ansible-runner-gone")
	if check.Code != 0 || !strings.Contains(check.Stderr, "warning: the routes were not compared with AWX") {
		t.Error(check)
	}
	logged := gateway.WaitLog("AWX cannot be read; the last list of its nodes stays").String()
	for _, output := range []string{text, asJSON, status, page, metrics, refused, check.Stdout, check.Stderr, logged} {
		if strings.Contains(output, awxToken) || strings.ContainsAny(output, "\x1b\u202e") {
			t.Errorf("the token or a control character is in:\n%q", output)
		}
	}

	// An AWX that hangs holds up no reload, upgrade or link, and its last list stays.
	hung.Store(true)
	commands := []string{"reload"}
	if runtime.GOOS == "linux" {
		commands = append(commands, "upgrade")
	}
	for _, command := range commands {
		if result := gateway.Control(command); result.Code != 0 {
			t.Fatal(result)
		}
		testkit.WantText(t, gateway.Control("nodes").Stdout, "ansible-runner-gone", "AWX cannot be read")
	}
	connect("p2-a")

	gateway.WriteConfig(routes)
	testkit.Eventually(t, "AWX's nodes to go with the block", func() bool {
		return !strings.Contains(gateway.Control("nodes").Stdout, "AWX")
	})
}
