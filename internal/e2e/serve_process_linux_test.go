package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// serveShell runs the gateway from a shell, after a command of the shell's.
func serveShell(before string) []string { return []string{"sh", "-c", before + ` && exec "$@"`, "sh"} }

func serveEchoRoute(t *testing.T) []string {
	return []string{"--route", serveHost + "=" + serveEcho(t, "127.0.0.1:0")}
}

// serveDescriptors counts a process's descriptors, less the pool of pipes, and the
// tickers' timers, which it may open just after it is ready.
func serveDescriptors(pid int) (count int) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, path := range paths {
		if target, err := os.Readlink(path); err == nil && !strings.HasPrefix(target, "pipe:") && target != "anon_inode:[timerfd]" {
			count++
		}
	}
	return count
}

// serveExpectIdle waits for a second in which the gateway hardly runs. One that
// spins is runnable throughout, however little of a busy machine it gets.
func serveExpectIdle(t *testing.T, gateway *testkit.Gateway) {
	t.Helper()
	ticks := func() int {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", gateway.PID()))
		must.Succeed(t, err)
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')'):]))
		user, _ := strconv.Atoi(fields[12])
		system, _ := strconv.Atoi(fields[13])
		return user + system
	}
	testkit.Eventually(t, "the gateway's CPU to be idle", func() bool {
		before := ticks()
		time.Sleep(time.Second)
		return ticks()-before <= 3
	})
}

func Test400IdleConnectionsFitIn1024Descriptors(t *testing.T) {
	t.Parallel()
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{
		Args:   serveEchoRoute(t),
		Config: "timeouts: {hello: 1m, backend_reply: 1m}",
		Env:    []string{"GOMAXPROCS=4"}, // Each event loop takes descriptors too.
		Prefix: serveShell("ulimit -n 1024"),
	})
	var conns []net.Conn
	var hellos [][]byte
	for range 400 {
		conn, hello := serveDial(t, gateway.Addr()), serveHello(serveHost)
		must.Succeed(t, serveTrade(conn, hello, nil))
		conns, hellos = append(conns, conn), append(hellos, hello)
	}
	for i, conn := range conns {
		must.Succeed(t, serveTrade(conn, nil, hellos[i]))
	}
	serveExpect(t, gateway.Control("upgrade"), 0, "moved 400 connections")
	for _, conn := range conns {
		must.Succeed(t, serveTrade(conn, []byte("ping"), nil))
	}
	for _, conn := range conns {
		must.Succeed(t, serveTrade(conn, nil, []byte("ping")))
	}
}

func TestRunningOutOfDescriptorsHarmsNoConnection(t *testing.T) {
	t.Parallel()
	gateway := testkit.StartGateway(t, serveEchoRoute(t)...)
	established := serveOpen(t, gateway.Addr(), serveHost)
	finish := serveStreams(t, gateway.Addr(), 1)

	// The gateway budgets for its limit, so only a lower one makes it run out.
	var limit unix.Rlimit
	must.Succeed(t, unix.Prlimit(gateway.PID(), unix.RLIMIT_NOFILE, nil, &limit))
	must.Succeed(t, unix.Prlimit(gateway.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: limit.Max}, nil))
	for range 20 {
		must.Succeed(t, serveTrade(serveDial(t, gateway.Addr()), serveHello(serveHost), nil))
	}
	testkit.Eventually(t, "accept to fail", func() bool { return strings.Contains(gateway.Process.Log(), "too many open files") })
	gateway.Signal(syscall.SIGUSR2)
	gateway.WaitLog("upgrade failed; this process keeps serving")
	servePing(t, established)
	finish()
	serveExpectIdle(t, gateway)

	must.Succeed(t, unix.Prlimit(gateway.PID(), unix.RLIMIT_NOFILE, &limit, nil))
	serveOpen(t, gateway.Addr(), serveHost)
	servePing(t, established)
}

func TestALogReaderThatBlocksOrLeavesDoesNotStopTraffic(t *testing.T) {
	t.Parallel()
	reader, writer, err := os.Pipe()
	must.Succeed(t, err)
	defer reader.Close()
	_ = writer.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
	_, _ = writer.Write(make([]byte, 4<<20)) // The pipe is full from the start.
	address := testkit.FreeAddr(t)
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{
		Args:       append(serveEchoRoute(t), "--listen", address, "--metrics-listen", "off"),
		Prefix:     serveShell("exec 2>&3 3>&-"),
		ExtraFiles: []*os.File{writer},
		NoWait:     true,
	})
	writer.Close()
	testkit.WaitListening(t, address)
	traffic := func() {
		for range 50 {
			serveOpen(t, address, serveHost).Close()
		}
		serveExpect(t, gateway.Control("reload"), 0)
	}
	traffic()
	serveExpect(t, gateway.Control("upgrade"), 0)
	testkit.Eventually(t, "the old process to give up on its last lines", gateway.Process.Exited)
	reader.Close()
	traffic()
	gateway.Signal(syscall.SIGTERM)
	if code := gateway.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}

func TestSIGTERMFailsReadinessThenDrains(t *testing.T) {
	t.Parallel()
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Args: serveEchoRoute(t), Config: "timeouts: {drain: 10m}"})
	conn := serveOpen(t, gateway.Addr(), serveHost)
	hello := serveHello(serveHost)
	signalled := time.Now()
	gateway.Signal(syscall.SIGTERM)
	testkit.Eventually(t, "/readyz to fail", func() bool {
		status, _ := gateway.Get("/readyz")
		return status == http.StatusServiceUnavailable
	})
	testkit.Eventually(t, "the port to close", func() bool {
		late, err := net.Dial("tcp", gateway.Addr())
		if err != nil {
			return true
		}
		defer late.Close()
		return serveTrade(late, hello, hello) != nil
	})
	if accepted := time.Since(signalled); accepted < time.Second {
		t.Errorf("it accepted for only %s after the signal", accepted)
	}

	servePing(t, conn)
	if status, _ := gateway.Get("/healthz"); status != http.StatusOK {
		t.Errorf("/healthz is %d during the drain", status)
	}
	serveExpect(t, gateway.Control("status"), 0, conn.LocalAddr().String())
	serveExpect(t, gateway.Control("upgrade"), 1, "shutting down")
	conn.Close()
	if code := gateway.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	for _, path := range []string{gateway.PIDFile, gateway.ControlSocket} {
		if _, err := os.Lstat(path); err == nil {
			t.Errorf("%s was left behind", path)
		}
	}
}

func TestKeepAcceptingStaysReadyThroughTheDrain(t *testing.T) {
	t.Parallel()
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Args: append(serveEchoRoute(t), "--keep-accepting"), Config: "timeouts: {drain: 10m}"})
	first := serveOpen(t, gateway.Addr(), serveHost)
	gateway.Signal(syscall.SIGTERM)
	gateway.WaitLog("shutting down; a second signal stops at once")
	time.Sleep(3 * time.Second) // Without the flag, the port has closed by now.
	if status, _ := gateway.Get("/readyz"); status != http.StatusOK {
		t.Errorf("/readyz is %d during the drain", status)
	}
	servePing(t, serveOpen(t, gateway.Addr(), serveHost))
	servePing(t, first)
}

func TestTheDrainEndsAtItsTimeoutOrASecondSignal(t *testing.T) {
	t.Parallel()
	for drain, signals := range map[string][]os.Signal{
		"200ms": {syscall.SIGINT},
		"10m":   {syscall.SIGTERM, syscall.SIGTERM},
	} {
		gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Args: serveEchoRoute(t), Config: "timeouts: {drain: " + drain + "}"})
		conn := serveOpen(t, gateway.Addr(), serveHost)
		for _, signal := range signals {
			gateway.Signal(signal)
			gateway.WaitLog("shutting down; a second signal stops at once")
		}
		serveRest(t, conn)
		if code := gateway.Wait(); code != 0 {
			t.Errorf("exit code %d", code)
		}
		gateway.WaitClosed("shutdown")
	}
}

func TestAControlSocketIsNeverStolen(t *testing.T) {
	t.Parallel()
	run := testkit.ShortDir(t)
	options := testkit.GatewayOptions{Env: []string{"XDG_RUNTIME_DIR=" + run, "MESHGATE_CONTROL_SOCKET="}}
	first := testkit.StartGatewayWith(t, options)
	second := testkit.StartGatewayWith(t, options)
	if !strings.Contains(second.Process.Log(), "there is no control socket") {
		t.Error("the second gateway did not warn")
	}
	serveExpect(t, testkit.RunEnv(t, options.Env, "upgrade"), 0)
	first.WaitLog("upgraded")
	socket := filepath.Join(run, "meshgate", "control.sock")
	serveExpect(t, testkit.Run(t, "--listen", "127.0.0.1:0", "--control-socket", socket), 1, socket)
	serveExpect(t, testkit.RunEnv(t, options.Env, "reload"), 0)
}

// serveInstall copies the binary to a path that any user can run.
func serveInstall(t *testing.T, path string) {
	t.Helper()
	binary, err := os.Open(testkit.Binary(t))
	must.Succeed(t, err)
	defer binary.Close()
	serveWriteProgram(t, path, binary)
}

// serveWriteProgram replaces a program by a rename, as package managers do.
func serveWriteProgram(t *testing.T, path string, content io.Reader) {
	t.Helper()
	// A child forked meanwhile would keep the file open for writing, and so busy.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	draft, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	must.Succeed(t, err)
	_, err = io.Copy(draft, content)
	must.Succeed(t, err)
	must.Succeed(t, draft.Close())
	must.Succeed(t, os.Rename(draft.Name(), path))
}

func TestPort443WithoutPrivilegeSaysHowToFixIt(t *testing.T) {
	t.Parallel()
	setting, _ := os.ReadFile("/proc/sys/net/ipv4/ip_unprivileged_port_start")
	if first, err := strconv.Atoi(strings.TrimSpace(string(setting))); err != nil || first <= 443 {
		t.Skip("every user may bind port 443 here")
	}
	binary := filepath.Join(testkit.ShortDir(t), "meshgate")
	serveInstall(t, binary)
	must.Succeed(t, os.Chmod(filepath.Dir(binary), 0o755))
	unprivileged := func(args ...string) *exec.Cmd {
		cmd := process.Command(append([]string{binary}, args...), nil)
		if os.Geteuid() == 0 {
			cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		}
		return cmd
	}
	if err := unprivileged("version").Run(); err != nil {
		t.Skipf("nothing can be run as another user here: %v", err)
	}
	serveExpect(t, testkit.RunCommand(t, unprivileged("--listen", "127.0.0.1:443")), 1,
		"127.0.0.1:443", "setcap cap_net_bind_service=+ep "+binary, "--listen :8443")
}
