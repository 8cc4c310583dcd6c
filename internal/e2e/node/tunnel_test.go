//go:build linux

package node

import (
	"net"
	"strconv"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
)

// joinThroughTunnel starts a site end, and a node that dials it.
func (s *site) joinThroughTunnel(transport string) remote {
	s.t.Helper()
	files, local := testkit.CertFiles(s.t, s.ca.Node("exec-1")), testkit.FreeAddr(s.t)
	testkit.Start(s.t, testkit.Binary(s.t), "connect", "--gateway", s.host+":443", "--transport", transport, "--listen", local,
		"--ca", files.CA, "--cert", files.Cert, "--key", files.Key, "--control-socket", testkit.ShortDir(s.t)+"/control.sock")
	testkit.WaitListening(s.t, local)
	// The mesh's name leads to the cluster here, so the node dials the hop's other name.
	s.run(`echo 127.0.0.1 mesh >>"$NODE_STATE/hosts"`)
	return s.joinAt(net.JoinHostPort("mesh", strconv.Itoa(testkit.Port(s.t, local))))
}

// The NLB's example has TCP and UDP on one port of the pod.
func testQUICReachesThePods(t *testing.T) {
	s := newSite(t, "quic")
	s.putSecret("meshgate-tunnel", s.ca.Node("gateway", s.host))
	s.install("-f deploy/helm/meshgate/examples/aws-nlb-tunnel.yaml --set config.routes[0].host=mesh,config.routes[0].backends=mesh")
	s.runJob(s.joinThroughTunnel("quic"))
	testkit.WantText(t, s.run("kubectl -n awx exec deployment/meshgate -- meshgate status --json"), `"quic"`)
}
