package mesh

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/meshgate/meshgate/internal/testkit/pki"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// NodeOptions describes a node that can run jobs.
type NodeOptions struct {
	// ID defaults to "exec".
	ID string
	// Peer is what the node dials: wss://, ws://, tls:// or tcp://, then host:port.
	Peer string
	// Cert defaults to the node's own from the mesh's CA. It may be another node's.
	Cert *pki.Leaf
	// ExtraHeader is a ws-peer's "name:value".
	ExtraHeader string
	// Env holds NAME=value settings, such as HTTPS_PROXY.
	Env []string
	// Prefix is a command that executes Receptor, as in a network namespace.
	Prefix []string
	// Config holds more entries of the config file's list.
	Config string
}

// Node is a Receptor process.
type Node struct {
	ID string
	// ConfigFile is its receptor.conf, and Files are its certificates.
	ConfigFile string
	Files      pki.Files

	dir       string
	argv, env []string
	process   *process.Process

	submissions atomic.Int32
}

// commonConfig takes the ID, the node's directory, its certificate settings and
// its CA. The TLS settings are those that the AWX operator gives a hop.
const commonConfig = `- node: {id: %[1]q, datadir: '%[2]s'}
- log-level: debug
- tls-server: {name: server, %[3]s, clientcas: '%[4]s', requireclientcert: true}
- tls-client: {name: client, %[3]s, rootcas: '%[4]s'}
- control-service: {service: control, filename: '%[2]s/control.sock', tls: server}
- work-command: {worktype: echo, command: cat}
`

// StartNode starts a node and returns once it runs, connected or not. Start
// what it dials first: after a failed dial Receptor waits 5 s.
func (m *Mesh) StartNode(options NodeOptions) (node *Node, err error) {
	node = &Node{ID: cmp.Or(options.ID, "exec"), dir: filepath.Join(m.dir, strconv.Itoa(len(m.Nodes))), env: options.Env}
	if options.Cert == nil {
		if options.Cert, err = m.CA.Node(node.ID, node.ID); err != nil {
			return nil, err
		}
	}
	if m.runner != "" {
		options.Config += fmt.Sprintf(runnerConfig, m.dir, m.runner)
		// Ansible keeps its own files under the home directory.
		node.env = append(slices.Clone(node.env), "HOME="+node.dir)
	}
	if err := node.writeFiles(options); err != nil {
		return nil, err
	}
	node.argv = slices.Concat(options.Prefix, []string{m.receptor, "--config", node.ConfigFile})
	m.Nodes = append(m.Nodes, node)
	return node, node.Start()
}

func (n *Node) writeFiles(options NodeOptions) (err error) {
	if err := os.MkdirAll(n.dir, 0o700); err != nil {
		return err
	}
	if n.Files, err = options.Cert.WriteFiles(n.dir, "node"); err != nil {
		return err
	}
	certificate := fmt.Sprintf("cert: '%s', key: '%s'", n.Files.Cert, n.Files.Key)
	if !slices.Contains(options.Cert.NodeIDs, n.ID) {
		certificate += ", skipreceptornamescheck: true"
	}
	config := fmt.Sprintf(commonConfig, n.ID, n.dir, certificate, n.Files.CA) + options.peerEntry() + options.Config
	n.ConfigFile = filepath.Join(n.dir, "receptor.conf")
	return os.WriteFile(n.ConfigFile, []byte(config), 0o600)
}

func (o NodeOptions) peerEntry() string {
	if o.Peer == "" {
		return ""
	}
	scheme, address, _ := strings.Cut(o.Peer, "://")
	protocol := Protocol(scheme)
	if protocol == WSS || protocol == WS {
		address = o.Peer
	}
	settings := fmt.Sprintf("address: %q", address)
	if o.ExtraHeader != "" {
		settings += fmt.Sprintf(", extraheader: %q", o.ExtraHeader)
	}
	return protocol.entry("peer", "client", settings)
}

// Start starts a stopped node again, with the same addresses and log.
func (n *Node) Start() error {
	const running = "Initialization complete"
	earlier := strings.Count(n.Log(), running)
	started, err := process.Start(process.Command(n.argv, n.env), filepath.Join(n.dir, "log"))
	if err != nil {
		return err
	}
	n.process = started
	return n.waitLog(running, earlier+1)
}

// Stop kills the node.
func (n *Node) Stop() {
	if n.process != nil {
		n.process.Kill()
	}
}

// Log returns all that the node has logged.
func (n *Node) Log() string {
	if n.process == nil {
		return ""
	}
	return n.process.Log()
}

// WaitLog waits until the node has logged this text.
func (n *Node) WaitLog(text string) error { return n.waitLog(text, 1) }

func (n *Node) waitLog(text string, times int) error {
	return retry(func() error {
		exited, log := n.process.Exited(), n.Log()
		if strings.Count(log, text) >= times {
			return nil
		}
		err := fmt.Errorf("node %s did not log %q:\n%s", n.ID, text, process.Tail(log))
		if exited {
			return fmt.Errorf("%w, as the process has exited: %w", errFinal, err)
		}
		return err
	})
}

// Links counts the links that the node has established. A peer that never had
// to redial has 1.
func (n *Node) Links() int {
	return strings.Count(n.Log(), "Connection established with")
}

// Signal sends a signal to the running node, such as one that freezes it.
func (n *Node) Signal(signal os.Signal) error { return n.process.Signal(signal) }
