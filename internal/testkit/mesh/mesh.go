// Package mesh runs real Receptor nodes, for tests and benchmarks:
//
//	control --wss--> hop <-- whatever is being tried <-- exec
//
// [Start] brings up the hop and the control node. Put a gateway in front of
// [Mesh.HopAddr], point [Mesh.StartNode] at it, then ping or run a job.
package mesh

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/meshgate/meshgate/internal/testkit/pki"
	"github.com/meshgate/meshgate/internal/testkit/ports"
)

// patience bounds each wait on a node. Only a failure uses it up.
const patience = 60 * time.Second

// Protocol is a kind of Receptor listener, and the scheme of a peer's URL.
type Protocol string

// The kinds of listener.
const (
	WSS Protocol = "wss"
	WS  Protocol = "ws"
	TLS Protocol = "tls"
	TCP Protocol = "tcp"
)

// Options describes the hop's side of a mesh.
type Options struct {
	// Receptor is the path of the program.
	Receptor string
	// Runner is the path of ansible-runner. With it, nodes take work as AWX gives it.
	Runner string
	// CA defaults to a new one.
	CA *pki.CA
	// Listeners are the hop's, besides the WSS one that it always has.
	Listeners []Protocol
	// HopHosts go in the hop's certificate, after "hop", "localhost" and 127.0.0.1.
	HopHosts []string
	// HopOnly leaves out the control node, and with it pings and jobs.
	HopOnly bool
}

// Mesh is a set of running nodes. Start and close nodes from one goroutine.
type Mesh struct {
	CA           *pki.CA
	Hop, Control *Node
	// Nodes lists every node that was started, those two included.
	Nodes []*Node

	receptor, runner, dir string
	listeners             map[Protocol]*ports.Reservation
}

// Start returns once the hop listens and the control node has reached it.
func Start(options Options) (*Mesh, error) {
	dir, err := os.MkdirTemp("", "mesh")
	if err != nil {
		return nil, err
	}
	m := &Mesh{CA: options.CA, receptor: options.Receptor, runner: options.Runner, dir: dir}
	m.listeners = make(map[Protocol]*ports.Reservation)
	if err := m.start(options); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Mesh) start(options Options) (err error) {
	if m.CA == nil {
		if m.CA, err = pki.NewCA("mesh CA"); err != nil {
			return err
		}
	}
	if m.runner != "" {
		if err := m.writeSigningKeys(); err != nil {
			return err
		}
	}
	if err := m.startHop(options); err != nil || options.HopOnly {
		return err
	}
	if m.Control, err = m.StartNode(NodeOptions{ID: "control", Peer: "wss://" + m.HopAddr(WSS)}); err != nil {
		return err
	}
	return m.WaitPing("hop")
}

func (m *Mesh) startHop(options Options) (err error) {
	hop, hosts := NodeOptions{ID: "hop"}, append([]string{"hop", "localhost", "127.0.0.1"}, options.HopHosts...)
	if hop.Cert, err = m.CA.Node("hop", hosts...); err != nil {
		return err
	}
	for _, protocol := range append([]Protocol{WSS}, options.Listeners...) {
		if m.listeners[protocol] != nil {
			continue
		}
		reservation, err := ports.Reserve()
		if err != nil {
			return err
		}
		m.listeners[protocol] = reservation
		hop.Config += protocol.entry("listener", "server", fmt.Sprintf("bindaddr: 127.0.0.1, port: %d", reservation.Port))
	}
	m.Hop, err = m.StartNode(hop)
	return err
}

// HopAddr returns the address of one of the hop's listeners.
func (m *Mesh) HopAddr(protocol Protocol) string {
	return m.listeners[protocol].Address()
}

// Close kills every node and removes their files.
func (m *Mesh) Close() {
	for _, node := range slices.Backward(m.Nodes) {
		node.Stop()
	}
	for _, reservation := range m.listeners {
		reservation.Release()
	}
	os.RemoveAll(m.dir)
}

// entry returns a line of Receptor's config, such as a ws-listener or tcp-peer.
func (p Protocol) entry(role, tlsName, settings string) string {
	kind := "tcp"
	if p == WSS || p == WS {
		kind = "ws"
	}
	if p == WSS || p == TLS {
		settings += ", tls: " + tlsName
	}
	return fmt.Sprintf("- %s-%s: {%s}\n", kind, role, settings)
}

// errFinal marks an error after which retry must not try again.
var errFinal = errors.New("gave up")

// retry calls try until it succeeds, and otherwise returns its last error.
func retry(try func() error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for {
		err := try()
		if err == nil || errors.Is(err, errFinal) || ctx.Err() != nil {
			return err
		}
		time.Sleep(25 * time.Millisecond)
	}
}
