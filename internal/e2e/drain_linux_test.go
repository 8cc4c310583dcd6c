package e2e

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/pki"
	"github.com/meshgate/meshgate/internal/testkit/slowpath"
)

func startSlowPath(t *testing.T, bytesPerSecond int, roundTrip time.Duration) *slowpath.Path {
	return slowpath.Start(t, "", slowpath.Options{Down: bytesPerSecond, Up: 20 * bytesPerSecond, RoundTrip: roundTrip})
}

// drainMode is a way in which a gateway is replaced.
type drainMode string

const (
	besideASecond drainMode = "SIGTERM beside a second gateway"
	onALoneHost   drainMode = "SIGTERM on a lone host"
	underARelay   drainMode = "an upgrade under a relay"
)

var drainModes = []drainMode{besideASecond, onALoneHost, underARelay}

// drainRig is a real node behind a slow path and a gateway.
type drainRig struct {
	*testkit.Gateway
	mode    drainMode
	options testkit.GatewayOptions
	path    *slowpath.Path
	mesh    *testkit.Mesh
	node    *mesh.Node
}

func startDrainRig(t *testing.T, m *testkit.Mesh, id string, mode drainMode, path *slowpath.Path) *drainRig {
	r := &drainRig{mode: mode, path: path, mesh: m}
	r.options.Config = fmt.Sprintf("timeouts: {drain: 1s}\nroutes: [{host: '*', backends: [%q]}]", m.HopAddr(mesh.WSS))
	switch mode {
	case besideASecond:
		r.options.Args = []string{"--successor"}
	case underARelay:
		files := testkit.CertFiles(t, m.CA.Issue(pki.Request{CommonName: "relay", Hosts: []string{relayHost}}))
		r.options.Config = strings.Replace(relayConfig(files, m.HopAddr(mesh.WSS), ""), "drain: 4s", "drain: 1s", 1)
	case onALoneHost:
	}
	r.startGateway(t)
	r.node = m.Join(mesh.NodeOptions{ID: id, Peer: fmt.Sprintf("wss://%s:%d", relayHost, testkit.Port(t, path.Address))})
	return r
}

func (r *drainRig) startGateway(t *testing.T) {
	r.Gateway = testkit.StartGatewayWith(t, r.options)
	r.path.SetTarget(r.Addr())
}

// replace returns once the old process has gone and the new one serves.
func (r *drainRig) replace(t *testing.T) {
	old, pid := r.Gateway, r.PID()
	switch r.mode {
	case besideASecond:
		r.startGateway(t)
		old.Signal(syscall.SIGTERM)
	case onALoneHost:
		old.Signal(syscall.SIGTERM)
		defer r.startGateway(t)
	case underARelay:
		serveExpect(t, old.Control("upgrade"), 0, "upgraded")
	}
	awaitStop(t, old, pid)
}

// awaitStop waits for as long as a stop may take, and wants no transfer cut.
func awaitStop(t *testing.T, g *testkit.Gateway, pid int) {
	for end := time.Now().Add(5 * time.Minute); len(g.Logs("stopped", "pid", fmt.Sprint(pid))) == 0; time.Sleep(100 * time.Millisecond) {
		if time.Now().After(end) {
			t.Errorf("process %d did not stop", pid)
			return
		}
	}
	for _, line := range g.Logs("connection closed") {
		if strings.Contains(line.Text("detail"), "transfer was cut") {
			t.Errorf("the log has %s", line)
		}
	}
}

func TestARealUploadAt256KbitSurvivesADrain(t *testing.T) {
	t.Parallel()
	for _, mode := range drainModes {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			m := testkit.StartMesh(t, mesh.Options{})
			r := startDrainRig(t, m, "exec", mode, startSlowPath(t, 32_000, 50*time.Millisecond))
			serveExpect(t, r.Control("wait"), 0, "no link is transferring")

			done := make(chan error, 1)
			go func() { done <- m.RunJob(r.node, 400_000) }()
			testkit.Eventually(t, "the upload to show", func() bool { return r.Control("wait", "--timeout", "0").Code == 1 })
			r.replace(t)
			must.Succeed(t, <-done)
		})
	}
}

func TestALoneGatewayTakesARealNodeWhileItWaitsForAnUpload(t *testing.T) {
	t.Parallel()
	m := testkit.StartMesh(t, mesh.Options{})
	r := startDrainRig(t, m, "exec", onALoneHost, startSlowPath(t, 32_000, 0))
	go func() { _ = m.RunJob(r.node, 50<<20) }() // It is cut.
	testkit.Eventually(t, "the upload to show", func() bool { return r.Control("wait", "--timeout", "0").Code == 1 })
	time.Sleep(5 * time.Second) // Past the link's own handshake, and the job's.
	r.Signal(syscall.SIGTERM)
	r.WaitLog("waiting for transfers to end")
	time.Sleep(2 * time.Second) // Past the drain.
	must.Succeed(t, m.RunJob(m.Join(mesh.NodeOptions{ID: "other", Peer: "wss://" + r.Addr()}), 1000))

	r.Signal(syscall.SIGTERM)
	r.Wait()
	if cut := r.Logs("connection closed", "level", "WARN", "reason", "shutdown"); len(cut) == 0 || !strings.Contains(cut[0].Text("detail"), "a transfer was cut") {
		t.Errorf("the log has %v", r.Logs("connection closed"))
	}
}

// Each node goes through one drain after another, and a job is launched somewhere
// from just before each begins until after the link has closed. Receptor retries
// for up to a minute at a time, so the outputs are awaited only at the end.
func TestRealJobsLaunchedThroughAHundredDrainsAllSucceed(t *testing.T) {
	needDrains(t)
	const rounds, jobLimit = 9, 7 * time.Minute
	var rigs []*drainRig
	var payloads []*mesh.Payload
	for _, mode := range drainModes {
		m := testkit.StartAWXMesh(t, mesh.Options{})
		for _, files := range []int{0, 20_000, 60_000, 150_000} {
			payloads = append(payloads, m.Transmit(mesh.Playbook{Files: files, Lines: 5, Pause: 500 * time.Millisecond}))
		}
		for _, roundTrip := range []time.Duration{0, 20 * time.Millisecond, 100 * time.Millisecond, 300 * time.Millisecond} {
			rigs = append(rigs, startDrainRig(t, m, fmt.Sprint("exec", len(rigs)), mode, startSlowPath(t, 64_000, roundTrip)))
		}
	}
	var drains, succeeded atomic.Int32
	var running sync.WaitGroup
	for i, r := range rigs {
		running.Go(func() {
			random := rand.New(rand.NewPCG(uint64(i), 13))
			for round := range rounds {
				at, payload := time.Duration(random.Int64N(int64(7*time.Second))), payloads[random.IntN(len(payloads))]
				running.Go(func() {
					time.Sleep(at)
					began := time.Now()
					if err := r.mesh.Control.RunPlaybook(r.node, payload, jobLimit); err != nil {
						t.Errorf("%s, %s, round %d: a job of %d bytes failed after %s: %v",
							r.node.ID, r.mode, round, payload.Size(), time.Since(began), err)
					} else {
						succeeded.Add(1)
					}
				})
				links := r.node.Links()
				time.Sleep(time.Second)
				r.replace(t)
				drains.Add(1)
				testkit.Eventually(t, "the node to have redialled", func() bool { return r.node.Links() > links })
			}
		})
	}
	running.Wait()
	t.Logf("%d of %d jobs succeeded through %d drains", succeeded.Load(), len(rigs)*rounds, drains.Load())
}

func TestWaitNamesWhatIsTransferringAndReturnsWhenItEnds(t *testing.T) {
	t.Parallel()
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Args: serveEchoRoute(t)})
	conn := serveOpen(t, gateway.Addr(), serveHost)
	serveExpect(t, gateway.Control("wait"), 0, "no link is transferring")
	go func() { _, _ = io.Copy(conn, rand.NewChaCha8([32]byte{})) }() // The echo is never read, so it stalls.
	testkit.Eventually(t, "the transfer to show", func() bool { return gateway.Control("wait", "--timeout", "0").Code == 1 })
	serveExpect(t, gateway.Control("wait", "--timeout", "300ms"), 1, "still transferring", conn.LocalAddr().String())
	conn.Close()
	serveExpect(t, gateway.Control("wait"), 0, "no link is transferring")

	serveExpect(t, gateway.Control("wait", "--timeout", "-1s"), 2, "negative")
	gateway.Kill()
	serveExpect(t, gateway.Control("wait"), 1, "no gateway is listening")
}

// In a restart the control socket is briefly gone, while the stored links still have their uploads.
func TestWaitOutlastsAGatewayThatIsBrieflyGone(t *testing.T) {
	t.Parallel()
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Args: serveEchoRoute(t)})
	conn := serveOpen(t, gateway.Addr(), serveHost)
	go func() { _, _ = io.Copy(conn, rand.NewChaCha8([32]byte{})) }()
	testkit.Eventually(t, "the transfer to show", func() bool { return gateway.Control("wait", "--timeout", "0").Code == 1 })
	time.AfterFunc(4*time.Second, gateway.Kill)
	began := time.Now()
	serveExpect(t, gateway.Control("wait", "--timeout", "6s"), 0, "no link is transferring")
	if took := time.Since(began); took < 6*time.Second {
		t.Errorf("it returned after %s", took)
	}
}
