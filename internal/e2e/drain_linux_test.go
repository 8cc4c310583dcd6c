package e2e

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// slowPath stands for a long, narrow network and a load balancer at its end.
type slowPath struct {
	address string
	target  atomic.Pointer[string]
}

func startSlowPath(t *testing.T, bytesPerSecond int, roundTrip time.Duration) *slowPath {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.Succeed(t, err)
	t.Cleanup(func() { listener.Close() })
	path := &slowPath{address: listener.Addr().String()}
	go func() {
		for {
			node, err := listener.Accept()
			if err != nil {
				return
			}
			gateway, err := net.Dial("tcp", *path.target.Load())
			if err != nil {
				node.Close()
				continue
			}
			go carrySlowly(node, gateway, bytesPerSecond, roundTrip/2)
			go carrySlowly(gateway, node, 20*bytesPerSecond, roundTrip/2)
		}
	}()
	return path
}

func carrySlowly(to io.WriteCloser, from io.Reader, bytesPerSecond int, delay time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 64)
	go func() {
		defer close(packets)
		for free := time.Now(); ; {
			data := make([]byte, 1400)
			n, err := from.Read(data)
			if err != nil {
				return
			}
			free = time.Now().Add(max(time.Until(free), 0) + time.Duration(n)*time.Second/time.Duration(bytesPerSecond))
			packets <- packet{data[:n], free.Add(delay)}
		}
	}()
	defer to.Close()
	for p := range packets {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data) // The other direction's read sees a failure too.
	}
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
	path    *slowPath
	mesh    *testkit.Mesh
	node    *mesh.Node
}

func startDrainRig(t *testing.T, m *testkit.Mesh, id string, mode drainMode, path *slowPath) *drainRig {
	r := &drainRig{mode: mode, path: path, mesh: m}
	r.options.Config = fmt.Sprintf("timeouts: {drain: 1s}\nroutes: [{host: '*', backends: [%q]}]", m.HopAddr(mesh.WSS))
	switch mode {
	case besideASecond:
		r.options.Args = []string{"--successor"}
	case underARelay:
		files := testkit.CertFiles(t, m.CA.Issue(certs.Request{CommonName: "relay", Hosts: []string{relayHost}}))
		r.options.Config = strings.Replace(relayConfig(files, m.HopAddr(mesh.WSS), ""), "drain: 4s", "drain: 1s", 1)
	case onALoneHost:
	}
	r.startGateway(t)
	r.node = m.Join(mesh.NodeOptions{ID: id, Peer: fmt.Sprintf("wss://%s:%d", relayHost, testkit.Port(t, path.address))})
	return r
}

func (r *drainRig) startGateway(t *testing.T) {
	r.Gateway = testkit.StartGatewayWith(t, r.options)
	r.path.target.Store(new(r.Addr()))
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
	old.WaitLog("stopped", "pid", fmt.Sprint(pid))
	for _, line := range old.Logs("connection closed") {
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
	if os.Getenv("MESHGATE_TEST_DRAINS") == "" {
		t.Skip("skipped: it takes minutes; set MESHGATE_TEST_DRAINS=1")
	}
	const rounds, jobLimit = 9, 7 * time.Minute
	var rigs []*drainRig
	for _, mode := range drainModes {
		m := testkit.StartMesh(t, mesh.Options{})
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
				at, size := time.Duration(random.Int64N(int64(7*time.Second))), 1+random.Int64N(200_000)
				running.Go(func() {
					time.Sleep(at)
					began := time.Now()
					if err := r.mesh.RunJobWithin(r.node, size, jobLimit); err != nil {
						t.Errorf("%s, %s, round %d: a job of %d bytes failed after %s: %v", r.node.ID, r.mode, round, size, time.Since(began), err)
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
