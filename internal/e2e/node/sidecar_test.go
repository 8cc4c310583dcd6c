//go:build linux

package node

import (
	"strings"
	"testing"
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
	wantText(t, s.run(s.fromDocs(page, "meshgate status")), "10.99.0.2:")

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
