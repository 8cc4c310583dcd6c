package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// upgradeGateway starts a gateway through a symbolic link that the test can swap.
func upgradeGateway(t *testing.T, options testkit.GatewayOptions) (gateway *testkit.Gateway, link string) {
	t.Helper()
	options.Binary = filepath.Join(testkit.ShortDir(t), "meshgate")
	upgradeSwap(t, options.Binary, testkit.Binary(t))
	return testkit.StartGatewayWith(t, options), options.Binary
}

func upgradeSwap(t *testing.T, link, target string) {
	t.Helper()
	must.Succeed(t, os.Symlink(target, link+".next"))
	must.Succeed(t, os.Rename(link+".next", link))
}

// upgradeExpectOneProcess waits until, of all that were started with the
// gateway's arguments, only the serving process is left.
func upgradeExpectOneProcess(t *testing.T, gateway *testkit.Gateway) {
	t.Helper()
	testkit.Eventually(t, "one process to be left", func() bool {
		var pids []int
		paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
		for _, path := range paths {
			if args, _ := os.ReadFile(path); strings.Contains(string(args), "--pid-file="+gateway.PIDFile) {
				pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
				pids = append(pids, pid)
			}
		}
		return slices.Equal(pids, []int{gateway.PID()})
	})
}

func upgradeStatus(t *testing.T, gateway *testkit.Gateway) *admin.Status {
	t.Helper()
	status, err := admin.Client{Socket: gateway.ControlSocket}.Status(t.Context(), admin.Filter{})
	must.Succeed(t, err)
	return status
}

func Test20UpgradesLoseNothingAndLeakNothing(t *testing.T) {
	t.Parallel()
	gateway, _ := upgradeGateway(t, testkit.GatewayOptions{Args: serveEchoRoute(t)})
	idle := serveOpen(t, gateway.Addr(), serveHost)
	descriptors := serveDescriptors(gateway.PID())
	before := upgradeStatus(t, gateway).Connections[0]
	finish := serveStreams(t, gateway.Addr(), 3)
	stopArrivals := upgradeArrivals(t, gateway)

	pause := regexp.MustCompile(`paused (\S+)`)
	for i := range 20 {
		old := gateway.PID()
		if i%4 == 3 {
			gateway.Signal(syscall.SIGUSR2)
			testkit.Eventually(t, "the old process to exit", func() bool { return !process.Alive(old) })
		} else {
			result := gateway.Control("upgrade")
			serveExpect(t, result, 0, "moved ", "paused ", fmt.Sprintf("process %d", gateway.PID()))
			_, err := time.ParseDuration(pause.FindStringSubmatch(result.Stdout)[1])
			must.Succeed(t, err)
		}
		if serving := upgradeStatus(t, gateway).PID; serving == old || serving != gateway.PID() {
			t.Fatalf("upgrade %d: process %d serves after %d, and the pid file names %d", i, serving, old, gateway.PID())
		}
	}
	stopArrivals()
	finish()

	upgradeExpectOneProcess(t, gateway)
	if code := gateway.Process.ExitCode(); code != 0 {
		t.Errorf("the first process exited with code %d", code)
	}
	testkit.Eventually(t, "the descriptors to be as before", func() bool { return serveDescriptors(gateway.PID()) <= descriptors })
	servePing(t, idle)
	idle.Close()
	line := gateway.WaitLog("connection closed", "id", fmt.Sprint(before.ID))
	if line.Text("peer") != before.Peer.String() || line.Text("sni") != serveHost || line.Int("bytes_to_backend") != int64(len(serveHello(serveHost))+len("ping")) {
		t.Errorf("the connection that began as %+v ended as %s", before, line)
	}
}

// upgradeArrivals keeps new peers and health probes coming until stop.
func upgradeArrivals(t *testing.T, gateway *testkit.Gateway) (stop func()) {
	address, readyz, hello := gateway.Addr(), "http://"+gateway.AddrOf("metrics")+"/readyz", serveHello(serveHost)
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: testkit.Patience}
	arrive := func() error {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		defer conn.Close()
		if err := serveTrade(conn, hello, hello); err != nil {
			return err
		}
		response, err := client.Get(readyz)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("/readyz: %s", response.Status)
		}
		return nil
	}
	stopped := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			if err := arrive(); err != nil {
				t.Errorf("an arrival during the upgrades: %v", err)
				return
			}
			select {
			case <-stopped:
				return
			case <-time.After(5 * time.Millisecond):
			}
		}
	})
	stop = sync.OnceFunc(func() { close(stopped); running.Wait() })
	t.Cleanup(stop)
	return stop
}

func TestHeldAndMidHelloPeersMoveInAnUpgrade(t *testing.T) {
	t.Parallel()
	backend := testkit.FreeAddr(t)
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: "timeouts: {hello: 10m, backend_wait: 10m}\n" + reloadRoutes(backend, serveHost)})
	hello := serveHello(serveHost)
	sent := map[net.Conn]int{}
	for _, n := range []int{0, 3, 100, len(hello)} {
		conn := serveDial(t, gateway.Addr())
		must.Succeed(t, serveTrade(conn, hello[:n], nil))
		sent[conn] = n
	}
	testkit.Eventually(t, "one peer to be held and two to be in mid-hello", func() bool {
		status := upgradeStatus(t, gateway)
		return status.Routes[0].Held == 1 && status.Opening >= 2
	})
	for range 2 {
		serveExpect(t, gateway.Control("upgrade"), 0)
	}
	upgradeExpectOneProcess(t, gateway)
	serveEcho(t, backend)
	for conn, n := range sent {
		must.Succeed(t, serveTrade(conn, hello[n:], hello))
	}
}

func TestAnUpgradeRunsTheBinaryNowOnDisk(t *testing.T) {
	t.Parallel()
	gateway, link := upgradeGateway(t, testkit.GatewayOptions{Args: serveEchoRoute(t)})
	conn := serveOpen(t, gateway.Addr(), serveHost)
	release := filepath.Join(testkit.ShortDir(t), "meshgate-next")
	for _, install := range []func(){
		func() { serveInstall(t, release); upgradeSwap(t, link, release) },
		func() { serveInstall(t, link) },
		func() { serveInstall(t, link) }, // The running file is now a deleted one.
	} {
		install()
		serveExpect(t, gateway.Control("upgrade"), 0, "moved 1 connection,")
		running, err := os.Stat(fmt.Sprintf("/proc/%d/exe", gateway.PID()))
		must.Succeed(t, err)
		installed, err := os.Stat(link)
		must.Succeed(t, err)
		if !os.SameFile(running, installed) {
			t.Fatal("the new process does not run the installed file")
		}
		servePing(t, conn)
	}
}

func TestConcurrentReloadsAndUpgradesTakeTurns(t *testing.T) {
	t.Parallel()
	gateway := testkit.StartGateway(t, serveEchoRoute(t)...)
	conn := serveOpen(t, gateway.Addr(), serveHost)
	client := admin.Client{Socket: gateway.ControlSocket}
	var requests sync.WaitGroup
	for i := range 6 {
		requests.Go(func() {
			request := client.Upgrade
			if i%2 == 1 {
				request = client.Reload
			}
			if _, err := request(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	requests.Wait()
	upgradeExpectOneProcess(t, gateway)
	if upgrades := gateway.Logs("upgraded"); len(upgrades) != 3 {
		t.Errorf("logged %v, want three upgrades", upgrades)
	}
	servePing(t, conn)
}

func TestAListenerIsFreedWhenRemovedAfterAnUpgrade(t *testing.T) {
	t.Parallel()
	backend, kept, removed := serveEcho(t, "127.0.0.1:0"), testkit.FreeAddr(t), testkit.FreeAddr(t)
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: reloadListeners(kept, removed) + reloadRoutes(backend, serveHost)})
	serveExpect(t, gateway.Control("upgrade"), 0)
	gateway.WriteConfig(reloadListeners(kept) + reloadRoutes(backend, serveHost))
	testkit.Eventually(t, "the removed listener to close", func() bool { return reloadRefused(removed) })
	serveOpen(t, kept, serveHost)
}

func TestAnUpgradeBringsBackADeletedControlSocket(t *testing.T) {
	t.Parallel()
	gateway := testkit.StartGateway(t, serveEchoRoute(t)...)
	conn := serveOpen(t, gateway.Addr(), serveHost)
	must.Succeed(t, os.Remove(gateway.ControlSocket))
	gateway.Signal(syscall.SIGUSR2)
	testkit.Eventually(t, "the old process to exit", gateway.Process.Exited)
	serveExpect(t, gateway.Control("status"), 0, conn.LocalAddr().String())
}

func TestFreelyChosenPortsSurviveAnUpgrade(t *testing.T) {
	t.Parallel()
	gateway := testkit.StartGateway(t, append(serveEchoRoute(t), "--listen", "127.0.0.1:0", "--listen", "127.0.0.1:0")...)
	addresses := gateway.Addrs("tls")
	serveExpect(t, gateway.Control("reload"), 0, "2 listeners")
	serveExpect(t, gateway.Control("upgrade"), 0)
	upgradeExpectOneProcess(t, gateway)
	for _, address := range addresses {
		serveOpen(t, address, serveHost)
	}
}

func TestRealJobSurvivesThreeUpgradesWhileUploading(t *testing.T) {
	t.Parallel()
	m, gateway, node := serveMesh(t)
	job, err := m.StartJob(node)
	must.Succeed(t, err)
	defer job.Close()
	for range 3 {
		stored, sent := job.Received(), make(chan error, 1)
		go func() { sent <- job.Send(7 << 20) }()
		testkit.Eventually(t, "the upload to be under way", func() bool { return job.Received() > stored })
		serveExpect(t, gateway.Control("upgrade"), 0, "moved 1 connection,")
		must.Succeed(t, <-sent)
	}
	must.Succeed(t, job.Finish())
	if links := node.Links(); links != 1 {
		t.Errorf("the peer dialled %d times", links)
	}
	upgradeExpectOneProcess(t, gateway)
}
