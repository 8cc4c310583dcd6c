//go:build linux

package systemd

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// A real node sits behind a path of 2 Mbit/s, and systemctl restart comes amid its job's upload.
func TestARealUploadOnASlowPathSurvivesARestart(t *testing.T) {
	testkit.Program(t, "receptor")
	const gateway, size = "10.9.0.1", 3 << 20
	start := func(t *testing.T, relay bool) (*service, *testkit.Mesh, *mesh.Node, *mesh.Job, chan error) {
		s := install(t, "current", "drain: 1s")
		if s == nil {
			return nil, nil, nil, nil, nil
		}
		own, site := testkit.OwnNamespace(t), testkit.NewNamespace(t)
		own.Connect(site, "wan", gateway+"/24", "10.9.0.2/24")
		own.Run("tc", "qdisc", "add", "dev", "wan", "root", "tbf", "rate", "2mbit", "burst", "16kb", "latency", "200ms")
		m := testkit.StartMesh(t, mesh.Options{HopHosts: []string{gateway}})
		s.routes = fmt.Sprintf("routes:\n- {host: %s, backends: [%q]}\n", gateway, m.HopAddr(mesh.WSS))
		if relay {
			s.installRelayKey(m.CA, gateway)
			s.routes = "routes:\n" + relayRoute(gateway, m.HopAddr(mesh.WSS))
		}
		s.configure("drain: 1s")
		s.write("/etc/default/meshgate", "MESHGATE_METRICS_LISTEN=127.0.0.1:9090\n")
		s.run("systemctl restart meshgate")

		node := m.Join(mesh.NodeOptions{Peer: "wss://" + gateway + ":443", Prefix: site.Prefix})
		job, sent := must.Get(m.StartJob(node)), make(chan error, 1)
		t.Cleanup(job.Close)
		go func() { sent <- job.Send(size) }()
		testkit.Eventually(t, "the upload to be under way", func() bool { return job.Received() > size/16 })
		return s, m, node, job, sent
	}

	t.Run("passthrough", func(t *testing.T) {
		s, _, node, job, sent := start(t, false)
		if s == nil {
			return
		}
		s.run("systemctl restart meshgate")
		t.Logf("the restart was over at byte %d of %d", job.Received(), size)
		must.Succeed(t, <-sent)
		must.Succeed(t, job.Finish())
		if links := node.Links(); links != 1 {
			t.Errorf("the node dialled %d times", links)
		}
	})

	t.Run("relay", func(t *testing.T) {
		s, m, node, job, sent := start(t, true)
		if s == nil {
			return
		}
		pid := s.show("MainPID")
		s.run("systemctl restart --no-block meshgate")
		s.awaitJournal("", "waiting for transfers")
		if status, _ := testkit.Get(t, "http://127.0.0.1:9090/readyz"); status != http.StatusOK {
			t.Errorf("/readyz is %d while the restart waits", status)
		}
		must.Succeed(t, <-sent)
		must.Succeed(t, job.EndInput())
		// The job has started, so its link may close before any output has passed.
		testkit.Eventually(t, "the node to redial the new process", func() bool { return node.Links() == 2 && s.show("MainPID") != pid })
		must.Succeed(t, m.WaitPing(node.ID))
		must.Succeed(t, job.CheckOutput())
	})
}
