package compare

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/meshgate/meshgate/bench/internal/rig"
	"github.com/meshgate/meshgate/internal/testkit/ports"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// The products, as the tables name them.
const (
	noProxy  = "No proxy"
	nginx    = "NGINX"
	haproxy  = "HAProxy"
	traefik  = "Traefik"
	meshgate = "meshgate"
)

// lab is the machine as one run uses it: this process on one core, and each
// proxy on another.
type lab struct {
	options
	ctx   context.Context
	dir   string
	cores []int
	// proxyCores are where a proxy runs, and proxyHost, if set, is where it listens.
	proxyCores []int
	proxyHost  netip.Addr
	// builds has an entry for each product that is a program, empty if none is installed.
	builds map[string][]build
	// survey, if set, is given each workload's name, and none is run.
	survey func(name string)
}

func newLab(ctx context.Context, opts options) (*lab, error) {
	cores, err := rig.Cores()
	if err != nil {
		return nil, err
	}
	if len(cores) < 2 {
		return nil, errors.New("it takes two cores: one for the traffic and one for the proxy")
	}
	l := &lab{options: opts, ctx: ctx, cores: cores}
	if l.builds, err = findPeers(opts.peers); err != nil {
		return nil, err
	}
	if l.dir, err = os.MkdirTemp("", "meshgate-bench"); err != nil {
		return nil, err
	}
	if err = os.Chmod(l.dir, 0o755); err == nil && l.binary == "" {
		l.binary, err = rig.Build(l.dir)
	}
	if err == nil {
		l.binary, err = exec.LookPath(l.binary)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	l.builds[meshgate] = []build{{column: meshgate, path: l.binary, version: "built with " + runtime.Version()}}
	return l, nil
}

func (l *lab) close() { os.RemoveAll(l.dir) }

// placement is how the processes of a workload share the cores.
type placement int

const (
	// ownCores gives this process one core, and the proxy another.
	ownCores placement = iota
	// pinnedProxy lets this process, and the nodes that it starts, use every core.
	pinnedProxy
	// unpinned lets the proxy use every core too.
	unpinned
)

// place applies to this process, and to what it starts from now on.
func (l *lab) place(p placement) error {
	own := l.cores
	l.proxyCores = l.cores[len(l.cores)-1:]
	switch p {
	case ownCores:
		own = l.cores[:1]
	case unpinned:
		l.proxyCores = l.cores
	case pinnedProxy:
	}
	runtime.GOMAXPROCS(len(own))
	return rig.Pin(own...)
}

func (l *lab) describe() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	_, model, _ := strings.Cut(string(info), "model name\t: ")
	model, _, _ = strings.Cut(model, "\n")
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	network, user := "the machine's loopback", ""
	if rig.Isolated() {
		network = "loopback in a network namespace, reno"
	}
	if l.asNobody {
		user = ", proxies unprivileged"
	}
	return fmt.Sprintf("%d cores %s, Linux %s, %s%s. Rounds of %s; ratios with their 95%% confidence intervals.",
		len(l.cores), model, versionNumber.Find(kernel), network, user, l.time)
}

// instance is a proxy that runs. Without a process, it is the lack of one.
type instance struct {
	addr    netip.AddrPort
	process *process.Process
	ports   []*ports.Reservation
	// dir is the instance's own, and anyone may write there.
	dir   string
	build build
}

// launch starts a proxy on its core. Prepare writes its files and returns its
// command line; the proxy must listen on in.addr.
func (l *lab) launch(b build, prepare func(in *instance) ([]string, error)) (*instance, error) {
	in := &instance{build: b}
	var argv []string
	var err error
	if in.dir, err = os.MkdirTemp(l.dir, "proxy"); err == nil {
		err = os.Chmod(in.dir, 0o777)
	}
	if err == nil {
		in.addr, err = in.reservePort()
	}
	if err == nil {
		if l.proxyHost.IsValid() {
			in.addr = netip.AddrPortFrom(l.proxyHost, in.addr.Port())
		}
		argv, err = prepare(in)
	}
	if err == nil {
		// A home of its own keeps the user's configuration out.
		cmd := process.Command(append(l.launcher(), argv...), []string{"HOME=" + in.dir, "XDG_CONFIG_HOME=" + in.dir})
		in.process, err = process.Start(cmd, filepath.Join(in.dir, "log"))
	}
	if err == nil {
		err = in.waitListening()
	}
	if err != nil {
		in.stop()
		return nil, err
	}
	return in, nil
}

// launcher is util-linux commands that each replace themselves with the next.
func (l *lab) launcher() []string {
	var cores []string
	for _, core := range l.proxyCores {
		cores = append(cores, strconv.Itoa(core))
	}
	argv := []string{"sh", "-c", `ulimit -n "$(ulimit -Hn)"; exec "$@"`, "sh", "taskset", "-c", strings.Join(cores, ",")}
	if l.asNobody {
		argv = append(argv, "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=keep")
	}
	return argv
}

func (in *instance) reservePort() (netip.AddrPort, error) {
	port, err := ports.Reserve()
	if err != nil {
		return netip.AddrPort{}, err
	}
	in.ports = append(in.ports, port)
	return netip.ParseAddrPort(port.Address())
}

// writeFile returns the path of a new file of the instance.
func (in *instance) writeFile(name, content string) (string, error) {
	path := filepath.Join(in.dir, name)
	return path, os.WriteFile(path, []byte(content), 0o644)
}

func (in *instance) waitListening() error {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline) && !in.process.Exited(); time.Sleep(20 * time.Millisecond) {
		if conn, err := net.Dial("tcp", in.addr.String()); err == nil {
			return conn.Close()
		}
	}
	return fmt.Errorf("it did not start listening:\n%s", process.Tail(in.process.Log()))
}

func (in *instance) cpu() time.Duration {
	if in.process == nil {
		return 0
	}
	cpu, _ := rig.CPUTime(in.process.PID()) // If it has died, its traffic fails too.
	return cpu
}

func (in *instance) controlSocket() string { return filepath.Join(in.dir, "control.sock") }

func (in *instance) usage() (rig.Usage, error) { return rig.ReadUsage(in.process.PID()) }

func (in *instance) stop() {
	if in.process != nil {
		in.process.Kill()
	}
	for _, port := range in.ports {
		port.Release()
	}
}
