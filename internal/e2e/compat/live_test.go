//go:build linux

package compat

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/echo"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// daemon is a gateway or a site whose binary can be replaced. It plays systemd's part in a restart.
type daemon struct {
	*testkit.Gateway
	t       *testing.T
	options testkit.GatewayOptions
	address string
	stored  chan *os.File
}

func startDaemon(t *testing.T, binary, address string, options testkit.GatewayOptions) *daemon {
	dir := testkit.ShortDir(t)
	notify := must.Get(net.ListenUnixgram("unixgram", &net.UnixAddr{Name: filepath.Join(dir, "notify")}))
	t.Cleanup(func() { notify.Close() })
	options.Binary, options.Env = filepath.Join(dir, "meshgate"), []string{"NOTIFY_SOCKET=" + notify.LocalAddr().String()}
	d := &daemon{t: t, options: options, address: address, stored: make(chan *os.File, 1)}
	go d.store(notify)
	d.install(binary)
	d.Gateway = testkit.StartGatewayWith(t, options)
	return d
}

func (d *daemon) store(notify *net.UnixConn) {
	text, control := make([]byte, 4096), make([]byte, 256)
	for {
		n, controlSize, _, _, err := notify.ReadMsgUnix(text, control)
		if err != nil {
			return
		}
		for _, message := range must.Get(syscall.ParseSocketControlMessage(control[:controlSize])) {
			file := os.NewFile(uintptr(must.Get(syscall.ParseUnixRights(&message))[0]), "stored")
			if strings.HasPrefix(string(text[:n]), "FDSTORE=1") {
				d.stored <- file
			} else {
				file.Close() // It is a barrier.
			}
		}
	}
}

func (d *daemon) install(binary string) {
	_ = os.Remove(d.options.Binary) // At first there is none.
	must.Succeed(d.t, os.Symlink(binary, d.options.Binary))
}

func (d *daemon) control(binary string, args ...string) string {
	d.t.Helper()
	return succeed(d.t, run(d.t, slices.Concat([]string{binary}, args, []string{"--control-socket", d.ControlSocket})...))
}

// upgrade runs the new command against the old process, as a package's script does.
func (d *daemon) upgrade(binary string) (answer string) {
	d.t.Helper()
	d.install(binary)
	answer = d.control(binary, "upgrade")
	if running := must.Get(os.Stat(fmt.Sprintf("/proc/%d/exe", d.PID()))); !os.SameFile(running, must.Get(os.Stat(binary))) {
		d.t.Fatalf("the process does not run %s", binary)
	}
	return answer
}

func (d *daemon) restart(binary string) {
	d.t.Helper()
	d.Signal(syscall.SIGUSR1)
	if code := d.Wait(); code != 75 || len(d.stored) == 0 {
		d.t.Fatalf("it exited with %d, and stored %d descriptors", code, len(d.stored))
	}
	stored := <-d.stored
	defer stored.Close()
	d.install(binary)
	options := d.options
	options.Env = append(slices.Clip(options.Env), "LISTEN_FDS=1", "LISTEN_FDNAMES=meshgate-state")
	options.Prefix, options.ExtraFiles = []string{"sh", "-c", `export LISTEN_PID=$$; exec "$@"`, "sh"}, []*os.File{stored}
	d.Gateway = testkit.StartGatewayWith(d.t, options)
}

func startGateway(t *testing.T, binary string, ca *testkit.CA) *daemon {
	address, files := testkit.FreeAddr(t), testkit.CertFiles(t, ca.Node("gateway"))
	return startDaemon(t, binary, address, testkit.GatewayOptions{Args: []string{"--status-page"}, Config: fmt.Sprintf(`
listeners: [{address: %q}]
tunnel: {address: %[1]q, cert: %q, key: %q, client_ca: %q}
timeouts: {hello: 5m, backend_reply: 1m}
routes: [{host: %s, backends: [%q]}]
`, address, files.Cert, files.Key, files.CA, echo.Host, echo.Serve(t, "127.0.0.1:0"))})
}

func startSite(t *testing.T, binary string, ca *testkit.CA, gateway *daemon, transport string) *daemon {
	address, files := testkit.FreeAddr(t), testkit.CertFiles(t, ca.Node("site"))
	return startDaemon(t, binary, address, testkit.GatewayOptions{Command: "connect", Args: []string{
		"--gateway", gateway.address, "--server-name", "gateway", "--transport", transport, "--listen", address,
		"--ca", files.CA, "--cert", files.Cert, "--key", files.Key,
	}})
}

var replacements = map[string]func(*daemon, string){
	"upgrade": func(d *daemon, binary string) { d.upgrade(binary) },
	"restart": (*daemon).restart,
}

// Every buffer on the streams' way is full as they move, and each byte is checked.
func TestAGatewayKeepsItsLinksFromTheReleasedCommitAndBack(t *testing.T) {
	released, current := binaries(t)
	for name, replace := range replacements {
		t.Run(name, func(t *testing.T) {
			g := startGateway(t, released, testkit.NewCA(t, "mesh"))
			idle, midHello, hello := echo.Open(t, g.address, echo.Host), echo.Dial(t, g.address), echo.Hello(echo.Host)
			must.Succeed(t, echo.Trade(midHello, hello[:100], nil))
			finish := echo.Streams(t, g.address, 3)
			for _, next := range []string{current, current, released, current} {
				replace(g, next)
				echo.Ping(t, idle)
				for _, client := range []string{released, current} {
					if status := g.control(client, "status"); !strings.Contains(status, idle.LocalAddr().String()) {
						t.Errorf("%s status lacks the idle link:\n%s", client, status)
					}
					g.control(client, "reload")
				}
			}
			must.Succeed(t, echo.Trade(midHello, hello[100:], hello))
			finish()
		})
	}
}

func TestASiteKeepsItsLinksFromTheReleasedCommitAndBack(t *testing.T) {
	released, current := binaries(t)
	ca := testkit.NewCA(t, "mesh")
	site := startSite(t, released, ca, startGateway(t, current, ca), "auto")
	idle, finish := echo.Open(t, site.address, echo.Host), echo.Streams(t, site.address, 2)
	for _, next := range []string{current, current, released, current} {
		if answer := site.upgrade(next); !strings.Contains(answer, "moved 3 connections") {
			t.Fatal(answer)
		}
		echo.Ping(t, idle)
		for _, client := range []string{released, current} {
			if status := site.control(client, "status"); !strings.Contains(status, idle.LocalAddr().String()) {
				t.Errorf("%s status lacks the idle link:\n%s", client, status)
			}
		}
	}
	finish()
}

// Each replacement ends the carrier, so the links resume between the versions that then run.
func TestOldAndNewEndsOfATunnelResumeWithEachOther(t *testing.T) {
	released, current := binaries(t)
	for name, replace := range replacements {
		for _, transport := range []string{"quic", "tls"} {
			t.Run(name+" over "+transport, func(t *testing.T) {
				ca := testkit.NewCA(t, "mesh")
				gateway := startGateway(t, released, ca)
				site := startSite(t, released, ca, gateway, transport)
				idle, finish := echo.Open(t, site.address, echo.Host), echo.Streams(t, site.address, 2)
				for _, step := range []struct {
					end  *daemon
					next string
				}{{gateway, current}, {gateway, released}, {site, current}, {gateway, current}} {
					replace(step.end, step.next)
					echo.Ping(t, idle)
					echo.Open(t, site.address, echo.Host).Close()
				}
				finish()
				var status admin.Status
				must.Succeed(t, json.Unmarshal([]byte(gateway.control(current, "status", "--json")), &status))
				if link := status.Connections[0]; link.Transport != transport || link.Resumes == nil || *link.Resumes < 4 {
					t.Errorf("the idle link is %+v", link)
				}
			})
		}
	}
}

func TestOldAndNewEndsFindEachOtherByEveryOtherTransport(t *testing.T) {
	released, current := binaries(t)
	for _, ends := range []struct{ site, gateway string }{{released, current}, {current, released}} {
		for _, transport := range []string{"auto", "tcp"} {
			ca := testkit.NewCA(t, "mesh")
			site := startSite(t, ends.site, ca, startGateway(t, ends.gateway, ca), transport)
			echo.Streams(t, site.address, 1)() // It ends with a half-close.
		}
	}
}
