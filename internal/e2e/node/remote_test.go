//go:build linux

package node

import (
	"net"
	"strconv"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// An upload sends a piece at each interval, until it is told to finish.
const (
	pieceSize     = 16 << 10
	pieceInterval = 100 * time.Millisecond
)

// remote is an execution node outside the cluster.
type remote interface {
	// reach waits until the node is in the mesh, for which it may have to redial.
	reach()
	// links counts the links that it has ever had.
	links() int
	// startJob returns how to send a piece of the job's input, and how to end the job and check it.
	startJob() (send, finish func() error)
}

// join starts a node that dials the mesh's name on a port, and waits until it is in.
func (s *site) join(port int) remote {
	s.t.Helper()
	return s.joinAt(net.JoinHostPort(s.host, strconv.Itoa(port)))
}

func (s *site) joinAt(address string) (r remote) {
	s.t.Helper()
	if receptorPath == "" {
		r = &standIn{site: s, peer: testkit.Peer{Address: address, Cert: s.ca.Node("exec-1")}}
	} else {
		m := testkit.StartMesh(s.t, mesh.Options{CA: s.ca.CA, HopOnly: true})
		m.Hop.Stop() // The hop is the one in the cluster.
		m.Control = m.StartNode(mesh.NodeOptions{ID: "control", Peer: "wss://" + s.hopAddress + ":27199", Prefix: onNode})
		r = &receptor{site: s, mesh: m, node: m.StartNode(mesh.NodeOptions{ID: "exec-1", Peer: "wss://" + address})}
	}
	r.reach()
	return r
}

// upload starts a job that uploads until the function that it returns is called, which checks the job.
func (s *site) upload(r remote) (finish func()) {
	s.t.Helper()
	send, end := r.startJob()
	must.Succeed(s.t, send())
	stop, failed := make(chan struct{}), make(chan error, 1)
	go func() {
		for {
			select {
			case <-s.t.Context().Done():
				return
			case <-stop:
				failed <- send()
				return
			case <-time.After(pieceInterval):
			}
			if err := send(); err != nil {
				failed <- err
				return
			}
		}
	}()
	return func() {
		s.t.Helper()
		close(stop)
		must.Succeed(s.t, <-failed)
		must.Succeed(s.t, end())
	}
}

func (s *site) runJob(r remote) {
	s.t.Helper()
	s.upload(r)()
}

type receptor struct {
	site *site
	mesh *testkit.Mesh
	node *mesh.Node
}

func (r *receptor) reach() {
	r.site.t.Helper()
	must.Succeed(r.site.t, r.mesh.WaitPing(r.node.ID))
}

func (r *receptor) links() int { return r.node.Links() }

func (r *receptor) startJob() (send, finish func() error) {
	job, err := r.mesh.StartJob(r.node)
	must.Succeed(r.site.t, err)
	r.site.t.Cleanup(job.Close)
	return func() error { return job.Send(pieceSize) }, job.Finish
}

// standIn's job is random bytes that the hop echoes.
type standIn struct {
	site   *site
	peer   testkit.Peer
	link   *testkit.Link
	dialed int
}

func (r *standIn) reach() {
	r.site.t.Helper()
	if r.link != nil && r.link.Echo(1) == nil {
		return
	}
	await(r.site.t, "a link to the hop", func() (string, bool) {
		link, err := r.peer.Dial()
		if err != nil {
			return err.Error(), false
		}
		r.site.t.Cleanup(func() { link.Close() })
		r.link = link
		r.dialed++
		return "", true
	})
}

func (r *standIn) links() int { return r.dialed }

func (r *standIn) startJob() (send, finish func() error) {
	return func() error { return r.link.Echo(pieceSize) }, func() error { return nil }
}
