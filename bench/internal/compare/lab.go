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

// lab is the machine as one run uses it: this process on one core, and each
// proxy on another.
type lab struct {
	options
	ctx   context.Context
	dir   string
	cores []int
	// proxyCores are where a proxy runs, and controlGroup, if set, is the group that it joins.
	proxyCores   []int
	controlGroup string
	// builds has the programs that are installed.
	builds map[string]build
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
	if l.builds, err = findBuilds(opts.peers); err != nil {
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
	l.builds[meshgate] = build{path: l.binary}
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
	versions := []string{"Linux " + string(versionNumber.Find(kernel)), runtime.Version()}
	for _, program := range []string{nginx, haproxy, traefik, receptor} {
		if b, found := l.builds[program]; found {
			versions = append(versions, program+" "+b.version)
		}
	}
	setting := fmt.Sprintf("Measured on %d cores (%s), with %s.", len(l.cores), model, strings.Join(versions, ", "))
	if !rig.Isolated() {
		setting += " It had no network namespace, so the machine's own settings applied."
	}
	return setting
}

// instance is a proxy that runs.
type instance struct {
	// addr is where a peer dials it.
	addr    netip.AddrPort
	process *process.Process
	port    *ports.Reservation
	// dir is the instance's own, and anyone may write there.
	dir string
	// far, for the site end of a tunnel, is its gateway.
	far *instance
}

// launch starts a proxy on its cores. Prepare writes its files and returns its
// command line; the proxy must listen on in.addr, whose IP is host.
func (l *lab) launch(host netip.Addr, prepare func(in *instance) ([]string, error)) (*instance, error) {
	in := &instance{}
	var argv []string
	var err error
	if in.dir, err = os.MkdirTemp(l.dir, "proxy"); err == nil {
		err = os.Chmod(in.dir, 0o777)
	}
	if err == nil {
		in.port, err = ports.Reserve()
	}
	if err == nil {
		in.addr = netip.AddrPortFrom(host, uint16(in.port.Port))
		argv, err = prepare(in)
	}
	if err == nil {
		// A home of its own keeps the user's configuration out.
		cmd := process.Command(append(l.launcher(), argv...), []string{"HOME=" + in.dir, "XDG_CONFIG_HOME=" + in.dir})
		in.process, err = process.Start(cmd, filepath.Join(in.dir, "log"))
	}
	if err == nil {
		err = in.waitFor("start listening", in.listens)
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
	if l.controlGroup != "" {
		argv = append(argv, "sh", "-c", `echo $$ >"$0" && exec "$@"`, filepath.Join(l.controlGroup, "cgroup.procs"))
	}
	if l.asNobody {
		argv = append(argv, "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=keep")
	}
	return argv
}

// writeFile returns the path of a new file of the instance.
func (in *instance) writeFile(name, content string) (string, error) {
	path := filepath.Join(in.dir, name)
	return path, os.WriteFile(path, []byte(content), 0o644)
}

func (in *instance) waitFor(what string, done func() bool) error {
	for began := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		if in.process.Exited() || time.Since(began) > time.Minute {
			return fmt.Errorf("it did not %s:\n%s", what, process.Tail(in.process.Log()))
		}
	}
	return nil
}

func (in *instance) listens() bool {
	conn, err := net.Dial("tcp", in.addr.String())
	return err == nil && conn.Close() == nil
}

func (in *instance) cpu() time.Duration {
	cpu, _ := rig.CPUTime(in.process.PID()) // If it has died, its traffic fails too.
	return cpu
}

func (in *instance) controlSocket() string { return filepath.Join(in.dir, "control.sock") }

func (in *instance) usage() (rig.Usage, error) { return rig.ReadUsage(in.process.PID()) }

func (in *instance) stop() {
	if in.process != nil {
		in.process.Kill()
	}
	if in.port != nil {
		in.port.Release()
	}
	if in.far != nil {
		in.far.stop()
	}
}
