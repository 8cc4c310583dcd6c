package e2e

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/slowpath"
)

// busyAWX is a dozen nodes behind a lone gateway with the default timeouts.
type busyAWX struct {
	*testkit.Gateway
	t       *testing.T
	mesh    *testkit.Mesh
	options testkit.GatewayOptions
	nodes   []*mesh.Node

	jobs      sync.WaitGroup
	succeeded atomic.Int32
}

// startBusyAWX returns once every node prints two lines a second.
func startBusyAWX(t *testing.T) *busyAWX {
	b := &busyAWX{t: t, mesh: testkit.StartAWXMesh(t, mesh.Options{})}
	b.options.Config = fmt.Sprintf("listeners: [{address: %q}]\nroutes: [{host: '*', backends: [%q]}]",
		testkit.FreeAddr(t), b.mesh.HopAddr(mesh.WSS))
	b.Gateway = testkit.StartGatewayWith(t, b.options)
	printing := b.mesh.Transmit(mesh.Printing(90 * time.Second))
	for i := range 12 {
		node := b.mesh.Join(mesh.NodeOptions{ID: fmt.Sprint("exec", i), Peer: "wss://" + b.Addr()})
		b.nodes = append(b.nodes, node)
		b.launch(node, printing)
		time.Sleep(time.Second)
	}
	serveExpect(t, b.Control("wait", "--timeout", "40s"), 0, "no link is transferring")
	return b
}

// launch runs a job in the background, or with no payload a health check.
func (b *busyAWX) launch(node *mesh.Node, payload *mesh.Payload) {
	const limit = 5 * time.Minute
	b.jobs.Go(func() {
		var err error
		if payload == nil {
			err = b.mesh.Control.CheckHealth(node, limit)
		} else {
			err = b.mesh.Control.RunPlaybook(node, payload, limit)
		}
		if err != nil {
			b.t.Errorf("on %s: %v", node.ID, err)
			return
		}
		b.succeeded.Add(1)
	})
}

// sendSmallJobs sends each node a job every 6 s, until stop is called. Five in
// six are health checks, as a playbook takes a second of CPU to start.
func (b *busyAWX) sendSmallJobs() (stop func()) {
	kinds := []*mesh.Payload{b.mesh.Transmit(mesh.Playbook{}), nil, nil, nil, nil, nil}
	stopped := make(chan struct{})
	b.jobs.Go(func() {
		for i := 0; ; i++ {
			select {
			case <-stopped:
				return
			case <-time.After(6 * time.Second / time.Duration(len(b.nodes))):
				round, node := i/len(b.nodes), i%len(b.nodes)
				b.launch(b.nodes[node], kinds[(round+node)%len(kinds)])
			}
		}
	})
	time.Sleep(7 * time.Second)
	return sync.OnceFunc(func() { close(stopped) })
}

// stopAndReplace returns how long the stop took, once every job has ended behind the next gateway.
func (b *busyAWX) stopAndReplace(stopJobs func()) time.Duration {
	began, pid := time.Now(), b.PID()
	b.Signal(syscall.SIGTERM)
	awaitStop(b.t, b.Gateway, pid)
	took := time.Since(began)
	stopJobs()
	var closes []string
	for _, line := range b.Logs("connection closed") {
		at := must.Get(time.Parse(time.RFC3339Nano, line.Text("time")))
		closes = append(closes, at.Sub(began).Round(time.Second).String())
	}
	b.t.Logf("links closed after %v", closes)
	b.Wait()
	testkit.StartGatewayWith(b.t, b.options)
	b.jobs.Wait()
	b.t.Logf("the stop took %s, and %d jobs succeeded", took.Round(100*time.Millisecond), b.succeeded.Load())
	return took
}

func needDrains(t *testing.T) {
	if os.Getenv("MESHGATE_TEST_DRAINS") == "" {
		t.Skip("skipped: it takes minutes; set MESHGATE_TEST_DRAINS=1")
	}
}

func TestALoneGatewayStopsUnderABusyAWX(t *testing.T) {
	needDrains(t)
	b := startBusyAWX(t)
	const drain = 25 * time.Second
	if took := b.stopAndReplace(b.sendSmallJobs()); took > drain+20*time.Second {
		t.Errorf("the stop took %s", took)
	}
}

func TestALoneGatewayStopsUnderABusyAWXWithASlowUpload(t *testing.T) {
	needDrains(t)
	b := startBusyAWX(t)
	path := slowpath.Start(t, b.Addr(), slowpath.Options{Down: 32_000, RoundTrip: 50 * time.Millisecond})
	distant := b.mesh.Join(mesh.NodeOptions{ID: "distant", Peer: "wss://" + path.Address})
	project := b.mesh.Transmit(mesh.Playbook{Files: 1 << 20}) // It takes about 50 s.
	b.launch(distant, project)
	b.stopAndReplace(b.sendSmallJobs())
}

// A health check counts as a transfer, and the new process must not take the jobs' polls for the rest of it.
func TestAnUpgradeUnderABusyAWXLeavesNoTransferBehind(t *testing.T) {
	needDrains(t)
	m := testkit.StartAWXMesh(t, mesh.Options{})
	gateway := testkit.StartGateway(t, "--route", "*="+m.HopAddr(mesh.WSS))
	node := m.Join(mesh.NodeOptions{Peer: "wss://" + gateway.Addr()})
	b := &busyAWX{Gateway: gateway, t: t, mesh: m}
	defer b.jobs.Wait()
	silent := m.Transmit(mesh.Silent(45 * time.Second))
	b.launch(node, silent)
	b.launch(node, silent)
	time.Sleep(25 * time.Second) // The meter learns their polls.
	must.Succeed(t, m.Control.CheckHealth(node, time.Minute))
	serveExpect(t, b.Control("upgrade"), 0, "moved 1 connection,")
	serveExpect(t, b.Control("wait", "--timeout", "0"), 1, "still transferring")
	serveExpect(t, b.Control("wait", "--timeout", "15s"), 0, "no link is transferring")
}
