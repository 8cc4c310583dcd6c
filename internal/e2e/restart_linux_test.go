package e2e

import (
	"errors"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// restartRig plays systemd's part in a restart. The package e2e/systemd has the real one.
type restartRig struct {
	*testkit.Gateway
	t       *testing.T
	manager *serveManager
	args    []string
	address string
}

func startRestartRig(t *testing.T, room int) *restartRig {
	t.Parallel()
	r := &restartRig{t: t, manager: serveStartManager(t), address: testkit.FreeAddr(t)}
	r.manager.mu.Lock()
	r.manager.room = room
	r.manager.mu.Unlock()
	config := "timeouts: {hello: 10m, backend_reply: 10m, drain: 1s}\n" + reloadRoutes(serveEcho(t, "127.0.0.1:0"), serveHost)
	r.args = []string{"--config", testkit.WriteFile(t, t.TempDir(), "meshgate.yaml", config), "--listen", r.address}
	r.Gateway = testkit.StartGatewayWith(t, testkit.GatewayOptions{Args: r.args, Env: []string{"NOTIFY_SOCKET=" + r.manager.path}})
	return r
}

// stop returns the stored descriptor. The test keeps it open, as a systemd might.
func (r *restartRig) stop() []*os.File {
	r.t.Helper()
	r.Signal(syscall.SIGUSR1)
	if code := r.Wait(); code != 75 {
		r.t.Fatalf("exit code %d", code)
	}
	r.manager.mu.Lock()
	defer r.manager.mu.Unlock()
	stored := r.manager.stored
	r.manager.stored = nil
	for _, file := range stored {
		r.t.Cleanup(func() { file.Close() })
	}
	return stored
}

func (r *restartRig) start(stored []*os.File, options testkit.GatewayOptions) {
	r.t.Helper()
	if options.Args == nil {
		options.Args = r.args
	}
	options.Env = append(options.Env, "NOTIFY_SOCKET="+r.manager.path, "LISTEN_FDS=1", "LISTEN_FDNAMES=meshgate-state")
	options.Prefix, options.ExtraFiles = append(options.Prefix, serveShell("export LISTEN_PID=$$")...), stored
	r.Gateway = testkit.StartGatewayWith(r.t, options)
}

func restartExpectReset(t *testing.T, conn net.Conn) {
	t.Helper()
	_ = conn.SetReadDeadline(time.Now().Add(testkit.Patience))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the peer got %v, want a reset", err)
	}
}

func TestRestartsKeepEveryPassthroughLink(t *testing.T) {
	r := startRestartRig(t, 1)
	idle, midHello, hello := serveOpen(t, r.address, serveHost), serveDial(t, r.address), serveHello(serveHost)
	must.Succeed(t, serveTrade(midHello, hello[:100], nil))
	id := upgradeStatus(t, r.Gateway).Connections[0].ID
	finish := serveStreams(t, r.address, 2)
	for range 3 {
		stored := r.stop()
		meanwhile := serveDial(t, r.address)
		r.start(stored, testkit.GatewayOptions{})
		r.manager.await(t, 1, r.PID(), "FDSTOREREMOVE=1")
		must.Succeed(t, serveTrade(meanwhile, hello, hello))
		servePing(t, idle)
	}
	must.Succeed(t, serveTrade(midHello, hello[100:], hello))
	finish() // The streams end cleanly, so the sockets no longer reset on close.
	if now := upgradeStatus(t, r.Gateway).Connections[0].ID; now != id {
		t.Errorf("connection %d came back as %d", id, now)
	}
}

func TestARestartCanMoveAListenerOntoItsOwnPort(t *testing.T) {
	if !testkit.InNamespace(t) {
		return
	}
	r := startRestartRig(t, 1)
	conn := serveOpen(t, r.address, serveHost)
	_, port, _ := net.SplitHostPort(r.address)
	r.start(r.stop(), testkit.GatewayOptions{Args: append(r.args[:3:3], ":"+port)})
	servePing(t, conn)
	serveOpen(t, "127.0.0.2:"+port, serveHost)
}

func TestLinksThatARestartCannotKeepAreReset(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		options testkit.GatewayOptions
		serves  bool
	}{
		"the config is refused":   {testkit.GatewayOptions{Args: []string{"--listen", "127.0.0.1:0"}, Config: "rutes: []", NoWait: true}, false},
		"the engine is portable":  {testkit.GatewayOptions{Env: []string{"MESHGATE_ENGINE=portable"}}, true},
		"descriptors are too few": {testkit.GatewayOptions{Env: []string{"GOMAXPROCS=1"}, Prefix: serveShell("ulimit -n 200")}, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := startRestartRig(t, 1)
			var conns []net.Conn
			for range 110 {
				conns = append(conns, serveOpen(t, r.address, serveHost))
			}
			r.start(r.stop(), c.options)
			for _, conn := range conns {
				restartExpectReset(t, conn)
			}
			if c.serves {
				r.WaitLog("the connections from before the restart were reset; their peers will redial")
				serveOpen(t, r.address, serveHost)
			}
		})
	}
}

func TestStoredLinksDoNotWaitForAStartThatHangs(t *testing.T) {
	testkit.Slow(t)
	r := startRestartRig(t, 1)
	conn, stored := serveOpen(t, r.address, serveHost), r.stop()
	pipe := testkit.ShortDir(t) + "/config"
	must.Succeed(t, syscall.Mkfifo(pipe, 0o600))
	// The flag is given in the shell, as the test kit would itself wait to read the file.
	r.start(stored, testkit.GatewayOptions{Args: []string{}, Prefix: serveShell("export MESHGATE_CONFIG=" + pipe), NoWait: true})
	restartExpectReset(t, conn)
}

func TestStoredStateIsNeverUsedTwice(t *testing.T) {
	r := startRestartRig(t, 1)
	conn, stored := serveOpen(t, r.address, serveHost), r.stop()
	r.start(stored, testkit.GatewayOptions{})
	servePing(t, conn)
	r.Kill()
	r.start(stored, testkit.GatewayOptions{})
	if links := upgradeStatus(t, r.Gateway).Connections; len(links) > 0 {
		t.Errorf("these came back from a stale state: %v", links)
	}
	serveRest(t, conn)
}

func TestWithoutADescriptorStoreARestartDrains(t *testing.T) {
	r := startRestartRig(t, 0)
	conn := serveOpen(t, r.address, serveHost)
	r.stop()
	r.WaitLog("the connections cannot be kept through this restart, so they are drained")
	r.WaitClosed("shutdown")
	if _, err := conn.Read(make([]byte, 1)); errors.Is(err, syscall.ECONNRESET) {
		t.Error("the link was reset, though it had lost nothing")
	}
}

func TestRulesAreReloadedForLinksThatDrain(t *testing.T) {
	t.Parallel()
	for name, begin := range map[string]func(*testing.T, *relayRig){
		"after SIGTERM": func(t *testing.T, r *relayRig) {
			r.Signal(syscall.SIGTERM)
			r.WaitLog("shutting down; a second signal stops at once")
			testkit.Eventually(t, "the port to close", func() bool { return reloadRefused(r.Addr()) })
			serveExpect(t, r.Control("reload"), 0)
		},
		"after an upgrade": func(t *testing.T, r *relayRig) { serveExpect(t, r.Control("upgrade"), 0) },
	} {
		t.Run(name, func(t *testing.T) {
			r := startRelayRig(t, "")
			write := func(rules string) { r.WriteConfig(strings.Replace(r.config(rules), "drain: 4s", "drain: 1h", 1)) }
			write("")
			serveExpect(t, r.Control("reload"), 0)
			// An upgrade closes one of them at once, and the other after half an hour.
			relayEcho(t, r.peer("exec-1", relayHost).Connect(t), r.peer("exec-2", relayHost).Connect(t))
			begin(t, r)
			write(`deny_nodes: ["exec-*"]`)
			r.WaitClosed("node_denied")
		})
	}
}
