package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

func monitoringFile(t *testing.T, name string) string {
	return filepath.Join(testkit.Root(t), "deploy", "monitoring", name)
}

// monitoringQueries returns the PromQL of every alert and panel, with the
// dashboard's variables filled in.
func monitoringQueries(t *testing.T) (queries []string) {
	variables := strings.NewReplacer("$__rate_interval", "1m", "$__range", "3h", "$job", ".*", "$instance", ".*", "$route", ".*")
	var collect func(node *yaml.Node)
	collect = func(node *yaml.Node) {
		for i, child := range node.Content {
			if node.Kind == yaml.MappingNode && i%2 == 0 && child.Value == "expr" {
				queries = append(queries, variables.Replace(node.Content[i+1].Value))
			}
			collect(child)
		}
	}
	for _, name := range []string{"alerts.yaml", "dashboard.json"} {
		content, err := os.ReadFile(monitoringFile(t, name))
		if err != nil {
			t.Fatal(err)
		}
		var document yaml.Node // JSON is YAML too.
		before := len(queries)
		if err := yaml.Unmarshal(content, &document); err != nil {
			t.Fatal(err)
		}
		if collect(&document); len(queries) == before {
			t.Fatalf("%s holds no query", name)
		}
	}
	return queries
}

func monitoringPromtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := process.Command(append([]string{testkit.Program(t, "promtool")}, args...), nil)
	cmd.Stdin = strings.NewReader(input)
	if result := testkit.RunCommand(t, cmd); result.Code != 0 {
		t.Errorf("promtool %v: %v", args, result)
	}
}

func TestMonitoringFilesPassPromtool(t *testing.T) {
	t.Parallel()
	monitoringPromtool(t, "", "check", "rules", "--lint-fatal", monitoringFile(t, "alerts.yaml"))
	monitoringPromtool(t, "", "test", "rules", monitoringFile(t, "alerts_test.yaml"))

	rules := "groups:\n- name: queries\n  rules:\n"
	for i, query := range monitoringQueries(t) {
		rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", i, query)
	}
	monitoringPromtool(t, "", "check", "rules", testkit.WriteFile(t, t.TempDir(), "queries.yaml", rules))
}

func TestMonitoringNamesOnlyMetricsThatExist(t *testing.T) {
	t.Parallel()
	ca := testkit.NewCA(t, "mesh")
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", "127.0.0.1", "mesh.example.com")})
	files := testkit.CertFiles(t, ca.Node("relay", "relay.example.com"))
	awx, _ := startRecordedAWX(t, new(atomic.Bool))
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: awx + fmt.Sprintf(
		"routes:\n- {host: mesh-p1.example.com, backends: [%[1]q], relay: {cert: %[2]q, key: %[3]q, client_ca: %[4]q}}\n"+
			"- {host: relay.example.com, backends: [%[1]q], relay: {cert: %[2]q, key: %[3]q, client_ca: %[4]q}}\n"+
			"- {host: mesh.example.com, backends: [%[1]q]}\n- {host: '*', backends: ui, mesh: false}\nnodes: [exec, {name: a, from: 127.0.0.1}, {name: b, from: 127.0.0.1}]\n"+
			"tunnel: {address: '127.0.0.1:0', cert: %[2]q, key: %[3]q, client_ca: %[4]q}\n",
		hop.Addr, files.Cert, files.Key, files.CA)})
	// Some series need a node that is connected, and some an address that two share.
	testkit.Peer{Address: gateway.Addr(), Host: "relay.example.com", Cert: ca.Node("exec")}.Connect(t)
	testkit.Peer{Address: gateway.Addr(), Host: "mesh.example.com", Cert: ca.Node("other")}.Connect(t)
	gateway.WaitMetric(1, "meshgate_awx_up")
	var exposition string
	testkit.Eventually(t, "the node's round trip", func() bool {
		_, exposition = gateway.Get("/metrics")
		return strings.Contains(exposition, `meshgate_node_rtt_seconds{node="exec"}`)
	})

	queries := strings.Join(monitoringQueries(t), "\n")
	for _, name := range regexp.MustCompile(`\b(meshgate|process|go)_\w+`).FindAllString(queries, -1) {
		if runtime.GOOS != "linux" && strings.HasPrefix(name, "process_") {
			continue // Other systems report only some of these.
		}
		if !strings.Contains(exposition, "\n"+name+" ") && !strings.Contains(exposition, "\n"+name+"{") {
			t.Errorf("the gateway exports no %s", name)
		}
	}
	for _, match := range regexp.MustCompile(`(reason|result)=~"([^"]+)"`).FindAllStringSubmatch(queries, -1) {
		for value := range strings.SplitSeq(match[2], "|") {
			if !strings.Contains(exposition, match[1]+`="`+value+`"`) {
				t.Errorf("the %s %s has no series before it first occurs", match[1], value)
			}
		}
	}
	t.Run("promtool", func(t *testing.T) { monitoringPromtool(t, exposition, "check", "metrics") })
}

// monitoringConn counts the bytes on the wire.
type monitoringConn struct {
	net.Conn
	sent, received atomic.Int64
}

func (c *monitoringConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.received.Add(int64(n))
	return n, err
}

func (c *monitoringConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.sent.Add(int64(n))
	return n, err
}

// monitoringAsk returns the value of a query's one result, or "" without one.
func monitoringAsk(t *testing.T, prometheus, query string) string {
	status, body := testkit.Get(t, "http://"+prometheus+"/api/v1/query?query="+url.QueryEscape(query))
	if status == http.StatusServiceUnavailable { // still starting
		return ""
	}
	var answer struct {
		Data struct {
			Result []struct{ Value [2]json.RawMessage }
		}
	}
	if err := json.Unmarshal([]byte(body), &answer); err != nil || status != http.StatusOK {
		t.Fatalf("%s: %d %s", query, status, body)
	}
	if len(answer.Data.Result) != 1 {
		return ""
	}
	return strings.Trim(string(answer.Data.Result[0].Value[1]), `"`)
}

// startPrometheus returns the address of one that scrapes the gateway and has the alerts.
func startPrometheus(t *testing.T, gateway *testkit.Gateway) string {
	prometheus, dir := testkit.FreeAddr(t), t.TempDir()
	config := testkit.WriteFile(t, dir, "prometheus.yaml", fmt.Sprintf(
		"global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: [%q]\nscrape_configs:\n- {job_name: meshgate, static_configs: [{targets: [%q]}]}\n",
		monitoringFile(t, "alerts.yaml"), gateway.AddrOf("metrics")))
	testkit.Start(t, testkit.Program(t, "prometheus"), "--config.file="+config, "--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address="+prometheus)
	testkit.WaitListening(t, prometheus)
	return prometheus
}

func TestPrometheusSeesExactBytesOfAnOpenConnection(t *testing.T) {
	t.Parallel()
	ca := testkit.NewCA(t, "mesh")
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", "mesh.example.com")})
	gateway := testkit.StartGateway(t, "--route", "mesh.example.com="+hop.Addr)

	prometheus := startPrometheus(t, gateway)

	wire := new(monitoringConn)
	link := testkit.Peer{
		Address: gateway.Addr(), Host: "mesh.example.com", Cert: ca.Node("exec"),
		DialContext: func(ctx context.Context, network, address string) (_ net.Conn, err error) {
			wire.Conn, err = new(net.Dialer).DialContext(ctx, network, address)
			return wire, err
		},
	}.Connect(t)
	for _, size := range []int{1, 3 << 20} {
		if err := link.Echo(size); err != nil {
			t.Fatal(err)
		}
		for query, want := range map[string]int64{
			`meshgate_bytes_total{route="mesh.example.com",direction="to_backend"}`: wire.sent.Load(),
			`meshgate_bytes_total{route="mesh.example.com",direction="to_peer"}`:    wire.received.Load(),
			`meshgate_connections_active{route="mesh.example.com"}`:                 1,
		} {
			testkit.Eventually(t, fmt.Sprintf("%s to be %d", query, want), func() bool {
				return monitoringAsk(t, prometheus, query) == fmt.Sprint(want)
			})
		}
	}
	for _, query := range monitoringQueries(t) {
		monitoringAsk(t, prometheus, query) // fails the test if Prometheus cannot evaluate it
	}
}

func TestReadyzTakesAPROXYHeaderFromWhomTheConfigurationTrusts(t *testing.T) {
	t.Parallel()
	config := func(trusted string) string {
		return "listeners: [{address: '127.0.0.1:0', accept_proxy_from: [" + trusted + "]}]\nroutes: []\n"
	}
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: config("127.0.0.1")})
	probe := func() string {
		conn := must.Get(net.Dial("tcp", gateway.AddrOf("metrics")))
		defer conn.Close()
		fmt.Fprint(conn, "PROXY TCP4 203.0.113.7 10.0.0.1 4000 443\r\nGET /readyz HTTP/1.0\r\n\r\n")
		answer, _ := io.ReadAll(conn)
		return string(answer)
	}
	if bare, _ := gateway.Get("/readyz"); bare != http.StatusOK || !strings.Contains(probe(), "200 OK") {
		t.Errorf("got %d without the header, and %q with it", bare, probe())
	}
	gateway.WriteConfig(config("10.0.0.0/8"))
	testkit.Eventually(t, "the header to be refused", func() bool { return strings.Contains(probe(), "400 Bad Request") })
}
