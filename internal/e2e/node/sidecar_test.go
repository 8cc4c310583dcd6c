//go:build linux

package node

import (
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
)

// addSidecar runs the commands of the sidecar's page.
func (s *site) addSidecar() {
	s.t.Helper()
	s.run(s.fromDocs("kubernetes-sidecar.md", "--service-type LoadBalancer"))
	s.awaitHop()
}

func testSidecar(t *testing.T) {
	const page = "kubernetes-sidecar.md"
	s := newSite(t, "sidecar")
	const allowList = "kubectl -n awx annotate awxmeshingress mesh --overwrite nginx.ingress.kubernetes.io/allowlist-source-range="
	s.run(allowList + "10.99.0.2")
	s.addSidecar()
	s.expose("mesh-meshgate")
	s.runJob(s.join(443))
	testkit.WantText(t, s.run(s.fromDocs(page, "meshgate status")), "10.99.0.2:")

	// The hop's allow list binds the sidecar's own way in.
	for _, list := range []struct{ source, outcome string }{{"192.0.2.1", "! "}, {"10.99.0.2", ""}} {
		s.run(allowList + list.source)
		testkit.WantText(t, s.run("meshgate sidecar add mesh -n awx --service-type LoadBalancer"), "does not restart")
		s.await(list.outcome+"timeout 2 bash -c ': </dev/tcp/"+s.address+"/443'", "")
	}

	// An image without meshgate keeps the sidecar down, in the same pod.
	pod := s.run("kubectl -n awx get pods -l app.kubernetes.io/name=mesh -o name")
	s.run("kubectl -n awx set image " + pod + " meshgate=" + hopImage)
	s.await("kubectl -n awx get endpointslices -l kubernetes.io/service-name=mesh -o jsonpath={..conditions}", `"serving":false`)
	s.await("! timeout 2 bash -c ': </dev/tcp/"+s.address+"/443'", "") // kube-proxy has seen it too.
	s.awaitPort(strings.Join(onNode, " "), s.hopAddress, 27199)

	s.run(s.fromDocs(page, "NEW-TAG"))
	s.awaitPort("", s.address, 443)
	s.run(s.fromDocs(page, "sidecar remove"))
	s.run("kubectl -n awx rollout status deployment/mesh")
	if template := s.run("kubectl -n awx get deployment mesh -o jsonpath={.spec.template}"); strings.Contains(template, "meshgate") {
		t.Errorf("some of the sidecar is left: %s", template)
	}
}

func testUploadOutlivesEveryGatewayPod(t *testing.T) {
	const page = "kubernetes-sidecar.md"
	s := newSite(t, "resumable")
	s.install("")
	testkit.WantText(t, s.run(s.fromDocs(page, "--resumable")), "This restarts the hop")
	s.awaitHop()
	for _, pod := range s.gatewayPods() {
		s.await("kubectl -n awx exec "+pod+" -- meshgate status --json | grep address", `:8443"`)
	}
	unchanged := testkit.Peer{Address: s.host + ":443", Cert: s.ca.Node("exec-2"), Silent: true}.Connect(t)
	testkit.WantText(t, s.run(s.fromDocs(page, "meshgate status")), s.host)
	unchanged.Close()

	node := s.joinThroughTunnel("tls")
	finish := s.upload(node)
	// The kubelet can take its time over a forced deletion, in which a draining pod would spare the upload.
	before := s.run("kubectl -n awx get pods -l meshgate.io/gateway -o jsonpath={..containerID}")
	s.run("kubectl -n awx delete pods -l meshgate.io/gateway --force --grace-period=0")
	for id := range strings.FieldsSeq(strings.ReplaceAll(before, "containerd://", "")) {
		s.await("ctr tasks kill --signal KILL "+id+" || true; ! ctr tasks list | grep "+id+".*RUNNING", "")
	}
	s.run("kubectl -n awx rollout status deployment/meshgate")
	finish()
	if node.links() != 1 {
		t.Errorf("the node has had %d links", node.links())
	}
}
