package testkit

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// GatewayOptions describes a "meshgate serve" process.
//
// Unless Args or Env say otherwise it logs JSON at debug level, has its own
// control socket and pid file, and serves metrics on a free loopback port. It
// listens on another such port unless its config file has listeners.
type GatewayOptions struct {
	// Command defaults to "serve". A site's is "connect".
	Command string
	Args    []string
	// Config is the text of a config file, which is written to the working directory.
	Config string
	// Env holds NAME=value settings.
	Env []string
	// Binary defaults to [Binary].
	Binary string
	// Prefix is a command that executes the gateway, such as "prlimit --nofile=64".
	Prefix []string
	// ExtraFiles become descriptors 3 and up.
	ExtraFiles []*os.File
	// NoWait returns before the gateway is ready; see [Gateway.WaitReady].
	NoWait bool
}

// Gateway is the real binary, serving. It follows the process across upgrades.
type Gateway struct {
	// Process is the first process, which exits after an upgrade.
	Process                                 *process.Process
	Dir, ConfigFile, ControlSocket, PIDFile string

	t   testing.TB
	log jsonLog
}

// StartGateway runs "meshgate serve" with these flags and waits until it is ready.
func StartGateway(t testing.TB, args ...string) *Gateway {
	t.Helper()
	return StartGatewayWith(t, GatewayOptions{Args: args})
}

// StartGatewayWith is [StartGateway] with every choice open.
func StartGatewayWith(t testing.TB, options GatewayOptions) *Gateway {
	t.Helper()
	private := ShortDir(t)
	g := &Gateway{t: t, Dir: ShortDir(t), log: jsonLog{path: filepath.Join(private, "log")}}
	if options.Binary == "" {
		options.Binary = Binary(t)
	}
	options.Args = slices.Clone(options.Args)
	if options.Config != "" {
		options.setDefault("config", WriteFile(t, g.Dir, "meshgate.yaml", options.Config))
	}
	g.ConfigFile, _ = options.setting("config")
	g.ControlSocket = options.setDefault("control-socket", filepath.Join(private, "control.sock"))
	g.PIDFile = options.setDefault("pid-file", filepath.Join(private, "pid"))
	options.setDefault("log-format", "json")
	options.setDefault("log-level", "debug")
	options.setDefault("metrics-listen", "127.0.0.1:0")
	if !g.configHasListeners() {
		options.setDefault("listen", "127.0.0.1:0")
	}

	cmd := process.Command(slices.Concat(options.Prefix, []string{options.Binary, cmp.Or(options.Command, "serve")}, options.Args), options.Env)
	cmd.Dir, cmd.ExtraFiles = g.Dir, options.ExtraFiles
	g.Process = startLogged(t, cmd, g.log.path)
	t.Cleanup(g.Kill)
	if !options.NoWait {
		g.WaitReady()
	}
	return g
}

// setting returns the value that Args or Env give a flag.
func (o *GatewayOptions) setting(flag string) (string, bool) {
	for i, arg := range o.Args {
		if value, ok := strings.CutPrefix(arg, "--"+flag+"="); ok {
			return value, true
		}
		if arg == "--"+flag && i+1 < len(o.Args) {
			return o.Args[i+1], true
		}
	}
	variable := "MESHGATE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
	for _, setting := range o.Env {
		if value, ok := strings.CutPrefix(setting, variable+"="); ok {
			return value, true
		}
	}
	return "", false
}

// setDefault adds a flag that has not been given, and returns its value.
func (o *GatewayOptions) setDefault(flag, value string) string {
	if given, ok := o.setting(flag); ok {
		return given
	}
	o.Args = append(o.Args, "--"+flag+"="+value)
	return value
}

func (g *Gateway) configHasListeners() bool {
	path := g.ConfigFile
	if !filepath.IsAbs(path) {
		path = filepath.Join(g.Dir, path)
	}
	text, _ := os.ReadFile(path) // The gateway itself reports a missing file.
	// Without its zero bytes, ASCII in UTF-16 reads as ASCII.
	return strings.Contains(strings.ToLower(strings.ReplaceAll(string(text), "\x00", "")), "listeners")
}

// WaitReady waits until the gateway has logged that it is ready.
func (g *Gateway) WaitReady() {
	g.t.Helper()
	Eventually(g.t, "the gateway to be ready", func() bool {
		exited := g.Process.Exited()
		ready := len(g.Logs("ready")) > 0
		if exited && !ready {
			g.t.Fatalf("the gateway exited with code %d before it was ready", g.Process.ExitCode())
		}
		return ready
	})
}

// Addr returns the address of the first TLS listener.
func (g *Gateway) Addr() string {
	g.t.Helper()
	return g.AddrOf("tls")
}

// AddrOf returns the first address that serves "tls", "ws", "quic" or "metrics".
func (g *Gateway) AddrOf(protocol string) string {
	g.t.Helper()
	return g.WaitLog("listening", "protocol", protocol).Text("address")
}

// Addrs returns every address that has served a protocol, oldest first.
func (g *Gateway) Addrs(protocol string) []string {
	var addresses []string
	for _, line := range g.Logs("listening", "protocol", protocol) {
		if address := line.Text("address"); !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// WriteConfig replaces the config file in one step, as an editor does.
func (g *Gateway) WriteConfig(text string) {
	g.t.Helper()
	draft := WriteFile(g.t, filepath.Dir(g.ConfigFile), "draft", text)
	must.Succeed(g.t, os.Rename(draft, g.ConfigFile))
}

// Control runs a command such as "status" or "reload" against this gateway.
func (g *Gateway) Control(args ...string) Result {
	g.t.Helper()
	return Run(g.t, append(slices.Clone(args), "--control-socket", g.ControlSocket)...)
}

// PID returns the ID of the serving process, as the pid file has it.
func (g *Gateway) PID() int {
	text, _ := os.ReadFile(g.PIDFile) // It is absent before the start and after the end.
	if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && pid > 1 {
		return pid
	}
	return g.Process.PID()
}

// Signal sends a signal to the serving process.
func (g *Gateway) Signal(signal os.Signal) {
	g.t.Helper()
	must.Succeed(g.t, g.Process.SignalDescendant(g.PID(), signal))
}

// Wait waits until the serving process has exited. It returns the exit code
// of the first process, the only one that is a child of the test.
func (g *Gateway) Wait() int {
	g.t.Helper()
	pid := g.PID()
	g.awaitExit(pid, g.Process.IsAncestorOf(pid))
	return g.Process.ExitCode()
}

// Kill ends the gateway as a crash would.
func (g *Gateway) Kill() {
	g.t.Helper()
	// A successor may have left the first process's group.
	pid := g.PID()
	signalled := g.Process.SignalDescendant(pid, os.Kill) == nil
	g.Process.Kill()
	g.awaitExit(pid, signalled)
	if args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); g.PIDFile != "" && strings.Contains(string(args), g.PIDFile) {
		g.t.Errorf("process %d is left running, as it lacks the variable %s", pid, process.MarkVariable)
	}
	os.Remove(g.PIDFile)
}

// awaitExit waits for the first process, and for pid too if that is ours.
func (g *Gateway) awaitExit(pid int, ours bool) {
	g.t.Helper()
	Eventually(g.t, "the gateway to exit", func() bool { return g.Process.Exited() && (!ours || !process.Alive(pid)) })
}
