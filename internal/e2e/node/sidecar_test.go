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
	s.run(s.fromDocs("kubernetes-sidecar.md", "deploy/sidecar/patch.json"))
	s.awaitHop()
}

func testSidecar(t *testing.T) {
	const page = "kubernetes-sidecar.md"
	s := newSite(t, "sidecar")
	s.addSidecar()
	s.expose("mesh-meshgate")
	s.runJob(s.join(443))
	testkit.WantText(t, s.run(s.fromDocs(page, "meshgate status")), "10.99.0.2:")

	// An image without meshgate keeps the sidecar down, in the same pod.
	pod := s.run("kubectl -n awx get pods -l app.kubernetes.io/name=mesh -o name")
	s.run("kubectl -n awx set image " + pod + " meshgate=" + hopImage)
	s.await("kubectl -n awx get endpointslices -l kubernetes.io/service-name=mesh -o jsonpath={..conditions}", `"serving":false`)
	s.await("! timeout 2 bash -c ': </dev/tcp/"+s.address+"/443'", "") // kube-proxy has seen it too.
	s.awaitPort(strings.Join(onNode, " "), s.hopAddress, 27199)

	s.run(s.fromDocs(page, "NEW-TAG"))
	s.awaitPort("", s.address, 443)
	s.run(s.fromDocs(page, `"$patch": "delete"`))
	s.run("kubectl -n awx rollout status deployment/mesh")
	if template := s.run("kubectl -n awx get deployment mesh -o jsonpath={.spec.template}"); strings.Contains(template, "meshgate") {
		t.Errorf("some of the sidecar is left: %s", template)
	}
}

func testUploadOutlivesEveryGatewayPod(t *testing.T) {
	const page = "kubernetes-sidecar.md"
	s := newSite(t, "resumable")
	patch := testkit.WriteFile(t, t.TempDir(), "patch.json", s.localize(s.run("cat deploy/sidecar/resumable.json")))
	s.run(strings.Replace(s.fromDocs(page, "resumable.json"), "deploy/sidecar/resumable.json", patch, 1))
	s.awaitHop()
	s.install("")
	s.run(s.fromDocs(page, "sidecars={mesh}"))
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
