package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
	"github.com/meshgate/meshgate/internal/testkit/udppath"
)

// steadyUpload is a real job whose input keeps coming until finish.
type steadyUpload struct {
	*mesh.Job
	stopping atomic.Bool
	sent     chan error
}

func startSteadyUpload(t *testing.T, m *testkit.Mesh, node *mesh.Node) *steadyUpload {
	job, err := m.StartJob(node)
	must.Succeed(t, err)
	t.Cleanup(job.Close)
	u := &steadyUpload{Job: job, sent: make(chan error, 1)}
	go func() {
		var err error
		for err == nil && !u.stopping.Load() {
			err = job.Send(256 << 10)
		}
		u.sent <- err
	}()
	return u
}

func (u *steadyUpload) awaitProgress(t *testing.T, after string) {
	t.Helper()
	before := u.Received()
	testkit.Eventually(t, "the upload to go on after "+after, func() bool {
		if len(u.sent) > 0 {
			t.Fatalf("after %s: %v", after, <-u.sent)
		}
		return u.Received() > before+64<<10
	})
}

func (u *steadyUpload) finish(t *testing.T) {
	u.stopping.Store(true)
	must.Succeed(t, <-u.sent)
	must.Succeed(t, u.Finish())
}

// sniRouter returns a function that starts a real NGINX, which sends the gateway's name on to it.
func sniRouter(t *testing.T, listen, gateway string) func() *process.Process {
	program, dir := testkit.Program(t, "nginx"), t.TempDir()
	config := testkit.WriteFile(t, dir, "nginx.conf", doctorNGINXStreamModule(t, program)+fmt.Sprintf(`daemon off; master_process off; pid nginx.pid; events {}
stream {
  map $ssl_preread_server_name $route { gateway %s; }
  server { listen %s; ssl_preread on; proxy_pass $route; }
}`, gateway, listen))
	return func() *process.Process { return testkit.Start(t, program, "-e", "stderr", "-p", dir, "-c", config) }
}

// upgradableSite starts "meshgate connect", and returns a function that upgrades it.
func upgradableSite(t *testing.T, argv ...string) (upgrade func() testkit.Result) {
	dir := testkit.ShortDir(t)
	socket, pidFile := filepath.Join(dir, "site.sock"), filepath.Join(dir, "site.pid")
	site := testkit.Start(t, append(argv, "--control-socket", socket, "--pid-file", pidFile)...)
	t.Cleanup(func() {
		text, _ := os.ReadFile(pidFile) // A site that never started has none.
		if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && site.SignalDescendant(pid, os.Kill) == nil {
			testkit.Eventually(t, "the site to exit", func() bool { return !process.Alive(pid) })
		}
	})
	tunnelWaitLog(t, site, "tunnel opened", 1)
	return func() testkit.Result { return testkit.Run(t, "upgrade", "--control-socket", socket) }
}

func TestARealUploadOutlivesEverythingBetweenTheSiteAndTheHop(t *testing.T) {
	t.Parallel()
	m, udp := testkit.StartMesh(t, mesh.Options{}), udppath.New(t)
	address, listen := testkit.FreeAddr(t), testkit.FreeAddr(t)
	routes := fmt.Sprintf("[{host: localhost, backends: [%q]}]", m.HopAddr(mesh.WSS))
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: tunnelConfig(t, m.CA, address, routes)})
	udp.LeadTo(net.UDPAddrFromAddrPort(netip.MustParseAddrPort(address)))
	startNGINX := sniRouter(t, udp.Address, address)
	nginx := startNGINX()
	testkit.WaitListening(t, udp.Address)
	upgradeSite := upgradableSite(t, append(tunnelConnectArgs(t, udp.Address, m.CA.Node("exec")), "--listen", listen)...)
	node := m.Join(mesh.NodeOptions{Peer: fmt.Sprintf("wss://localhost:%d", testkit.Port(t, listen))})

	link := func() admin.Connection {
		var answer admin.Status
		result := gateway.Control("status", "--json")
		must.Succeed(t, json.Unmarshal([]byte(result.Stdout), &answer))
		for _, c := range answer.Connections {
			if c.Resumes != nil {
				return c
			}
		}
		t.Fatalf("the link is gone: %v", result)
		return admin.Connection{}
	}
	testkit.Eventually(t, "the link to be on TLS", func() bool { return link().Transport == "tls" })
	upload := startSteadyUpload(t, m, node)
	upload.awaitProgress(t, "its start")
	survive := func(what, carrier string, disturb func()) {
		t.Helper()
		before, began := link(), time.Now()
		disturb()
		testkit.Eventually(t, "the link to resume after "+what, func() bool {
			now := link()
			return *now.Resumes > *before.Resumes && now.Transport == carrier && now.ID == before.ID
		})
		upload.awaitProgress(t, what)
		t.Logf("%s: going on after %s", what, time.Since(began).Round(time.Millisecond))
	}

	survive("TCP being refused", "quic", func() { nginx.Kill() })
	survive("UDP being blocked", "tls", func() {
		nginx = startNGINX()
		udp.Spoil(udppath.Everything)
	})
	for i := range 20 {
		survive(fmt.Sprint("kill ", i+1), "tls", func() {
			nginx.Kill()
			nginx = startNGINX()
		})
	}
	survive("a silent outage", "tls", func() {
		must.Succeed(t, nginx.Signal(syscall.SIGSTOP))
		time.Sleep(10 * time.Second)
		nginx.Kill()
		nginx = startNGINX()
	})
	for end, upgrade := range map[string]func() testkit.Result{"gateway": func() testkit.Result { return gateway.Control("upgrade") }, "site": upgradeSite} {
		survive("an upgrade of the "+end, "tls", func() {
			if result := upgrade(); result.Code != 0 {
				t.Fatal(result)
			}
		})
	}

	upload.finish(t)
	t.Logf("%d bytes checked", upload.Received())
	if node.Links() != 1 {
		t.Errorf("the node made %d links", node.Links())
	}
}
