package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// serveManager is systemd's end of the notify socket.
type serveManager struct {
	path string

	mu    sync.Mutex
	heard []string // "PID KEY=value"
	// stored is the descriptor store, which keeps nothing unless it has room.
	stored []*os.File
	room   int
}

func serveStartManager(t *testing.T) *serveManager {
	t.Helper()
	m := &serveManager{path: filepath.Join(testkit.ShortDir(t), "notify")}
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: m.path, Net: "unixgram"})
	must.Succeed(t, err)
	t.Cleanup(func() { conn.Close() })
	raw, err := conn.SyscallConn()
	must.Succeed(t, err)
	must.Succeed(t, raw.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_PASSCRED, 1) }))
	must.Succeed(t, err)
	go func() {
		data, control := make([]byte, 4096), make([]byte, 256)
		for {
			n, controlSize, _, _, err := conn.ReadMsgUnix(data, control)
			if err != nil {
				return
			}
			messages, _ := syscall.ParseSocketControlMessage(control[:controlSize])
			sender, _ := syscall.ParseUnixCredentials(&messages[0])
			m.mu.Lock()
			for _, message := range messages[1:] {
				fds, _ := syscall.ParseUnixRights(&message)
				if file := os.NewFile(uintptr(fds[0]), "stored"); strings.HasPrefix(string(data[:n]), "FDSTORE=1") && len(m.stored) < m.room {
					m.stored = append(m.stored, file)
				} else {
					file.Close()
				}
			}
			for line := range strings.SplitSeq(string(data[:n]), "\n") {
				m.heard = append(m.heard, fmt.Sprintf("%d %s", sender.Pid, line))
			}
			m.mu.Unlock()
		}
	}()
	return m
}

func (m *serveManager) count(pid int, state string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	want := fmt.Sprintf("%d %s", pid, state)
	return len(slices.DeleteFunc(slices.Clone(m.heard), func(line string) bool { return line != want }))
}

func (m *serveManager) await(t *testing.T, times, pid int, state string) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprintf("%s from process %d", state, pid), func() bool { return m.count(pid, state) >= times })
}

func TestSystemdFollowsTheGatewayThroughItsLife(t *testing.T) {
	t.Parallel()
	manager := serveStartManager(t)
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{
		Env:    []string{"NOTIFY_SOCKET=" + manager.path, "WATCHDOG_USEC=300000"},
		Prefix: serveShell("export WATCHDOG_PID=$$"),
	})
	first := gateway.PID()
	manager.await(t, 1, first, "READY=1")
	manager.await(t, 2, first, "WATCHDOG=1")
	serveExpect(t, gateway.Control("reload"), 0)
	manager.await(t, 1, first, "RELOADING=1")
	manager.await(t, 2, first, "READY=1")

	for range 2 {
		old := gateway.PID()
		serveExpect(t, gateway.Control("upgrade"), 0)
		// With NotifyAccess=main, systemd believes only the old process.
		manager.await(t, 1, old, fmt.Sprintf("MAINPID=%d", gateway.PID()))
		manager.await(t, 1, gateway.PID(), "READY=1")
		manager.await(t, 2, gateway.PID(), "WATCHDOG=1")
	}
	upgradeExpectOneProcess(t, gateway)
	last := gateway.PID()
	gateway.Signal(syscall.SIGTERM)
	manager.await(t, 1, last, "STOPPING=1")
	if manager.count(first, "STOPPING=1") > 0 {
		t.Error("the replaced process told systemd that the service stops")
	}
}

// serveActivate binds sockets, each given as "network address", and has the
// gateway started with them as systemd would.
func serveActivate(t *testing.T, options testkit.GatewayOptions, sockets ...string) *testkit.Gateway {
	t.Helper()
	for _, socket := range sockets {
		var bound interface {
			File() (*os.File, error)
			Close() error
		}
		if network, address, _ := strings.Cut(socket, " "); network == "tcp" {
			listener, err := net.Listen(network, address)
			must.Succeed(t, err)
			bound = listener.(*net.TCPListener)
		} else {
			conn, err := net.ListenPacket(network, address)
			must.Succeed(t, err)
			bound = conn.(*net.UDPConn)
		}
		file, err := bound.File()
		must.Succeed(t, err)
		bound.Close()
		defer file.Close()
		options.ExtraFiles = append(options.ExtraFiles, file)
	}
	options.Prefix = serveShell(fmt.Sprintf("export LISTEN_PID=$$ LISTEN_FDS=%d", len(sockets)))
	return testkit.StartGatewayWith(t, options)
}

func TestActivatedSocketsServeInPlaceOfTheDefaultListener(t *testing.T) {
	t.Parallel()
	addresses, metrics := []string{testkit.FreeAddr(t), testkit.FreeAddr(t)}, testkit.FreeAddr(t)
	gateway := serveActivate(t, testkit.GatewayOptions{
		Args: append(serveEchoRoute(t), "--metrics-listen", metrics),
		Env:  []string{"MESHGATE_LISTEN="},
	}, "tcp "+addresses[0], "tcp "+metrics, "tcp "+addresses[1])
	for _, command := range []string{"reload", "upgrade", "reload", "upgrade"} {
		serveExpect(t, gateway.Control(command), 0)
		for _, address := range addresses {
			serveOpen(t, address, serveHost)
		}
		if status, _ := gateway.Get("/readyz"); status != http.StatusOK {
			t.Errorf("/readyz is %d after %s", status, command)
		}
	}
	if got := gateway.Addrs("tls"); !slices.Equal(got, addresses) {
		t.Errorf("listened on %v, want only %v", got, addresses)
	}
}

func TestActivatedSocketsMatchTheConfigAndOutliveTheirListeners(t *testing.T) {
	t.Parallel()
	activated, own := testkit.FreeAddr(t), testkit.FreeAddr(t)
	port := fmt.Sprintf(`":%d"`, testkit.Port(t, activated))
	files := testkit.CertFiles(t, testkit.NewCA(t, "mesh").Node("gateway", "localhost"))
	routes := reloadRoutes(serveEcho(t, "127.0.0.1:0"), serveHost)
	full := reloadListeners(port, own) + routes + fmt.Sprintf("tunnel: {address: %s, cert: %q, key: %q, client_ca: %q}\n", port, files.Cert, files.Key, files.CA)
	gateway := serveActivate(t, testkit.GatewayOptions{Config: full}, "tcp "+activated, "udp "+activated)
	conn := serveOpen(t, activated, serveHost)

	gateway.WriteConfig(reloadListeners(own) + routes)
	serveExpect(t, gateway.Control("reload"), 0, "systemd passed the TCP socket "+activated, "systemd passed the UDP socket "+activated)
	serveExpect(t, gateway.Control("upgrade"), 0)
	gateway.WriteConfig(full)
	serveExpect(t, gateway.Control("reload"), 0)
	testkit.Eventually(t, "the tunnel to listen again", func() bool { return len(gateway.Logs("listening", "protocol", "quic", "address", activated)) >= 2 })
	serveOpen(t, activated, serveHost)
	servePing(t, conn)
	if got := gateway.Addrs("tls"); !slices.Equal(got, []string{activated, own}) {
		t.Errorf("listened on %v", got)
	}
}

func TestSystemdSocketActivateStartsTheGatewayForAPeer(t *testing.T) {
	t.Parallel()
	address := testkit.FreeAddr(t)
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{
		Args:   append(serveEchoRoute(t), "--listen", address),
		Prefix: []string{testkit.Program(t, "systemd-socket-activate"), "--listen", address, "--setenv", process.MarkVariable},
		NoWait: true,
	})
	testkit.Eventually(t, "the socket to be bound", func() bool { return strings.Contains(gateway.Process.Log(), "Listening on") })
	conn := serveOpen(t, address, serveHost)
	serveExpect(t, gateway.Control("upgrade"), 0, "moved 1 connection,")
	servePing(t, conn)
}
