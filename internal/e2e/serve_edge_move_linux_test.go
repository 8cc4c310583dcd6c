package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/echo"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

// edgeHost has the addresses that stand in for those in the manual's section on moving.
type edgeHost struct{ front, hop, ui string }

func (h edgeHost) sample(language string) string {
	page := strings.ReplaceAll(string(must.Get(os.ReadFile("../../docs/edge.md"))), "\r", "")
	_, section, _ := strings.Cut(page, "## Moving from")
	_, sample, _ := strings.Cut(section, "```"+language+"\n")
	sample, _, _ = strings.Cut(sample, "```")
	return strings.NewReplacer("hop-a:27199", h.hop, "hop-b:27199", h.hop, "127.0.0.1:8443", h.ui, "listen 443", "listen "+h.front, ":443", h.front).Replace(sample)
}

func TestMovingAnEdgeHostCutsNoLink(t *testing.T) {
	t.Parallel()
	for name, old := range map[string]struct {
		block  string
		reload syscall.Signal
	}{"nginx": {`(?s)stream \{.*`, syscall.SIGHUP}, "haproxy": {`frontend edge\n(  .*\n)+`, syscall.SIGUSR2}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			program, dir, ca := testkit.Program(t, name), t.TempDir(), testkit.NewCA(t, "mesh")
			hop := testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", doctorHost)})
			host := edgeHost{testkit.FreeAddr(t), hop.Addr, echo.Serve(t, "127.0.0.1:0")}
			file := filepath.Join(dir, "config")
			// HAProxy needs some listener to go on running.
			config, argv := host.sample(name)+"frontend other\n  bind "+testkit.FreeAddr(t)+"\n", []string{program, "-W", "-f", file}
			if name == "nginx" {
				config = doctorNGINXStreamModule(t, program) + "daemon off; pid nginx.pid; events {}\n" + host.sample(name)
				argv = []string{program, "-e", "stderr", "-p", dir, "-c", file}
			}
			testkit.WriteFile(t, dir, "config", config)
			master := testkit.Start(t, argv...)
			signal := func(s syscall.Signal) { must.Succeed(t, syscall.Kill(master.PID(), s)) }
			stop := func() {
				if !master.Exited() { // Only the master can end its workers.
					signal(syscall.SIGTERM)
					<-master.Done()
				}
			}
			defer stop()
			testkit.WaitListening(t, host.front)
			peer := func(id string) testkit.Peer {
				return testkit.Peer{Address: host.front, Host: doctorHost, Cert: ca.Node(id)}
			}
			link := peer("exec-1").Connect(t)
			echo.Ping(t, echo.Open(t, host.front, "awx.example.com"))

			testkit.WriteFile(t, dir, "config", regexp.MustCompile(old.block).ReplaceAllString(config, ""))
			var asked time.Time
			testkit.Eventually(t, "the port to be free", func() bool {
				if time.Since(asked) > 3*time.Second { // HAProxy ignores the signal while it starts.
					asked = time.Now()
					signal(old.reload)
				}
				listener, err := net.Listen("tcp", host.front)
				return err == nil && listener.Close() == nil
			})
			gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: host.sample("yaml")})
			must.Succeed(t, link.Echo(1<<20))
			must.Succeed(t, peer("exec-2").Connect(t).Echo(100))
			echo.Ping(t, echo.Open(t, host.front, "awx.example.com"))
			gateway.WaitMetric(1, "meshgate_connections_active", "route", doctorHost)

			stop()
			testkit.Eventually(t, "the old link to end", func() bool { return len(hop.Nodes()) == 1 })
			must.Succeed(t, peer("exec-1").Connect(t).Echo(100))
		})
	}
}

func TestARouteThatIsNotAMeshIsLeftAlone(t *testing.T) {
	t.Parallel()
	host := edgeHost{testkit.FreeAddr(t), testkit.FreeAddr(t), testkit.FreeAddr(t)}
	config := strings.ReplaceAll(host.sample("yaml"), echo.Host, "other.example.com") + "timeouts: {backend_wait: 1h}\n"
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: config})
	for range 3 {
		browser := echo.Dial(t, host.front)
		must.Succeed(t, echo.Trade(browser, echo.Hello(echo.Host), []byte{21})) // An alert, with no hour's hold.
	}
	gateway.WaitMetric(1, "meshgate_route_not_mesh", "route", "*")
	if status := gateway.Control("status", "--json"); !strings.Contains(status.Stdout, `"problems": []`) {
		t.Errorf("a dead UI is a problem of the mesh: %v", status)
	}

	echo.Serve(t, host.ui)
	finish := echo.Streams(t, host.front, 1)
	if wait := gateway.Control("wait", "--timeout", "1s"); wait.Code != 0 {
		t.Errorf("a download was waited for: %v", wait)
	}
	if nodes := gateway.Control("nodes", "--json"); nodes.Code != 0 || strings.Contains(nodes.Stdout, "127.0.0.1") {
		t.Errorf("a browser is listed: %v", nodes)
	}
	finish()
}

func TestDoctorKnowsAWebUIBehindTheGateway(t *testing.T) {
	t.Parallel()
	path := newDoctorPath(t)
	path.nginx(doctorNGINXWeb, testkit.NewCA(t, "public CA").Issue(pki.Request{CommonName: doctorHost, Hosts: []string{doctorHost}}))
	config := fmt.Sprintf("routes: [{host: '*', backends: [%q], mesh: false}]", path.ingress)
	path.ingress = testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: config}).Addr()
	doctorCase{step: "tls_passthrough", cause: "web server", fix: `by its "*" route`}.check(t, path.args()...)
}
