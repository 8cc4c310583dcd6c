//go:build linux

package systemd

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

const meshName = "mesh.example.com"

// bundleNode is a box that is laid out as AWX's install bundle does it. With
// a real mesh it runs Receptor, and otherwise the test is its peer.
type bundleNode struct {
	*box
	id, address string
	ca          *testkit.CA
	receptor    *testkit.Mesh
	link        *testkit.Link
}

// newBundleNode boots the nth node on a network of its own, where the gateway is also the name server.
func newBundleNode(t *testing.T, n int, ca *testkit.CA, receptor *testkit.Mesh) *bundleNode {
	network, device := testkit.NewNamespace(t), fmt.Sprint("wan", n)
	testkit.OwnNamespace(t).Connect(network, device, fmt.Sprintf("10.9.%d.1/24", n), fmt.Sprintf("10.9.%d.2/24", n))
	network.Run("ip", "route", "add", "default", "via", fmt.Sprintf("10.9.%d.1", n))
	node := &bundleNode{box: bootIn(t, network), id: fmt.Sprint("exec-", n), address: fmt.Sprintf("10.9.%d.2", n), ca: ca, receptor: receptor}
	leaf := ca.Node(node.id, node.id)
	for path, content := range map[string]string{
		"hosts":                            "127.0.0.1 localhost box\n",
		"resolv.conf":                      "nameserver " + gatewayAddress + "\n",
		"receptor/receptor.conf":           strings.ReplaceAll(string(must.Get(os.ReadFile("testdata/receptor.conf"))), "NODE", node.id),
		"receptor/tls/" + node.id + ".crt": string(leaf.CertPEM),
		"receptor/tls/" + node.id + ".key": string(leaf.KeyPEM),
		"receptor/tls/ca/mesh-CA.crt":      string(ca.PEM()),
	} {
		node.write("/etc/"+path, content)
	}
	node.run("useradd --create-home awx; install -d -o awx /run/receptor; chown -R awx:awx /etc/receptor; chmod -R u=rwX,g=rX,o= /etc/receptor")
	if receptor != nil {
		must.Succeed(t, os.WriteFile(node.share+"/receptor", must.Get(os.ReadFile(testkit.Program(t, "receptor"))), 0o755))
		node.write("/etc/systemd/system/receptor.service",
			"[Service]\nUser=awx\nRuntimeDirectory=receptor\nExecStart=/usr/bin/receptor --config /etc/receptor/receptor.conf\n")
		node.run("install /share/receptor /usr/bin/; systemctl daemon-reload; systemctl start receptor")
	}
	return node
}

// join returns once the node is in the mesh.
func (n *bundleNode) join() {
	n.t.Helper()
	if n.receptor != nil {
		must.Succeed(n.t, n.receptor.WaitPing(n.id))
		return
	}
	n.link = testkit.Peer{Address: meshName + ":443", Cert: n.ca.Node(n.id), DialContext: n.dial}.Connect(n.t)
}

// dial connects from inside the box, and so by its hosts file.
func (n *bundleNode) dial(_ context.Context, _, address string) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(address)
	cmd := n.command(fmt.Sprintf(`exec bash -c 'exec 3<>/dev/tcp/%s/%s; cat <&3 & exec cat >&3'`, host, port))
	near, far := net.Pipe()
	in, out := must.Get(cmd.StdinPipe()), must.Get(cmd.StdoutPipe())
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_, _ = io.Copy(in, far) // The peer sees any failure.
		in.Close()
		_ = cmd.Wait()
	}()
	go func() {
		_, _ = io.Copy(far, out)
		far.Close()
	}()
	return near, nil
}

// upload begins a job's upload, which goes on until finish. That checks every byte.
func (n *bundleNode) upload() (finish func()) {
	n.t.Helper()
	send, end := func() error { return n.link.Echo(32 << 10) }, func() error { return nil }
	if n.receptor != nil {
		job := must.Get(n.receptor.StartJob(mesh.Outside(n.id, "/proc/"+n.init+"/root/tmp/receptor")))
		send, end = func() error { return job.Send(32 << 10) }, job.Finish
	}
	must.Succeed(n.t, send())
	ctx, stop := context.WithCancel(n.t.Context())
	var sender sync.WaitGroup
	var err error
	sender.Go(func() {
		for ; err == nil && ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			err = send()
		}
	})
	return func() {
		n.t.Helper()
		stop()
		sender.Wait()
		must.Succeed(n.t, err)
		must.Succeed(n.t, end())
	}
}

// links counts the links that a real node has had.
func (n *bundleNode) links() int {
	return strings.Count(n.run("journalctl --unit receptor"), "Connection established with")
}

func (n *bundleNode) awaitTunnel(gateway *box) {
	n.t.Helper()
	testkit.Eventually(n.t, n.id+"'s link to be in the tunnel", func() bool {
		var status struct{ Connections []struct{ Site string } }
		must.Succeed(n.t, json.Unmarshal([]byte(gateway.run("meshgate status --json --peer "+n.address)), &status))
		return len(status.Connections) == 1 && status.Connections[0].Site == n.id
	})
}
