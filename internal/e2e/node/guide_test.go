//go:build linux

package node

import (
	"fmt"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
)

// testGuide runs the commands of the guide as they stand, with the chart's defaults.
func testGuide(t *testing.T) {
	s := newSite(t, "awx")
	s.run(s.fromDocs("kubernetes.md", "helm install"))
	s.run("kubectl -n awx wait deployment/meshgate --for=jsonpath={.status.readyReplicas}=2 --timeout=3m")
	s.expose("meshgate")
	testkit.WantText(t, s.run(s.fromDocs("kubernetes.md", "helm test")), `pass  mesh.example.com: "mesh" answered`)
	s.runJob(s.join(443))
	// The peer's own address shows that externalTrafficPolicy keeps it.
	testkit.WantText(t, s.run(s.fromDocs("kubernetes.md", "meshgate status")), "10.99.0.2:")
	files := testkit.CertFiles(t, s.ca.Node("exec-2"))
	config := testkit.WriteFile(t, t.TempDir(), "receptor.conf", fmt.Sprintf(`- node: {id: exec-2}
- tls-client: {name: client, cert: %q, key: %q, rootcas: %q}
- ws-peer: {address: "wss://mesh.example.com:443", tls: client}`, files.Cert, files.Key, files.CA))
	s.run(strings.NewReplacer("meshgate ", testkit.Binary(t)+" ", "/etc/receptor/receptor.conf", config, "203.0.113.7", s.address).
		Replace(s.fromDocs("kubernetes.md", "meshgate doctor")))
	s.await(s.fromDocs("kubernetes.md", "get events"), "Routing mesh.example.com to Service mesh")
	testkit.WantText(t, s.run("kubectl -n awx exec deployment/meshgate -- "+s.fromDocs("kubernetes-routes.md", "check --kubernetes")), "AWXMeshIngress awx/mesh")

	s.run("kubectl -n awx scale deployment/mesh --replicas=0")
	s.await("kubectl -n awx get events --field-selector source=meshgate", "NoEndpoints")
	testkit.WantText(t, s.refused(s.fromDocs("kubernetes.md", "helm test")), "FAIL  mesh.example.com: the hop's Service has no ready pod")

	s.run(s.fromDocs("kubernetes-routes.md", "meshgate.io/ignore"))
	s.await("kubectl -n awx exec deployment/meshgate -- meshgate check --kubernetes", "it is excluded")
	s.run("helm uninstall meshgate -n awx")

	s.run("kubectl -n awx scale deployment/mesh --replicas=1; kubectl -n awx annotate awxmeshingress mesh meshgate.io/ignore-")
	s.run(s.fromDocs("kubernetes-platforms.md", "apply --server-side -k"))
	s.expose("meshgate")
	s.await(testkit.Binary(t)+" probe mesh.example.com:443 --route mesh.example.com=mesh", "pass")
}

func testNamespaceAdmin(t *testing.T) {
	s := newSite(t, "namespace-admin")
	s.run("kubectl -n awx create rolebinding tenant --clusterrole=admin --user=tenant")
	s.await("kubectl -n awx auth can-i create roles --as=tenant", "yes")
	testkit.WantText(t, s.refused(helmUpgrade("--kube-as-user=tenant")), "attempting to grant RBAC permissions")
	s.run("helm uninstall meshgate -n awx --kube-as-user=tenant")

	s.install("--kube-as-user=tenant --set replicaCount=1 -f deploy/helm/meshgate/examples/namespace-admin.yaml")
	s.run(strings.TrimSpace(s.fromDocs("kubernetes-platforms.md", "create ingress")) + " --as=tenant")
	testkit.WantText(t, s.run("helm test meshgate -n awx --logs --kube-as-user=tenant"), "pass  "+s.host)
	s.run("helm uninstall meshgate -n awx --kube-as-user=tenant")

	s.run(s.fromDocs("kubernetes-platforms.md", "templates/rbac.yaml"))
	s.install("--kube-as-user=tenant --set replicaCount=1,rbac.create=false")
	s.await("kubectl -n awx exec deployment/meshgate -- meshgate status", fmt.Sprintf("AWXMeshIngress %s/mesh", s.namespace))
}

// No AWX runs here, so this shows only that the pods start with the token, and try to read.
func testAWXToken(t *testing.T) {
	s := newSite(t, "token")
	s.install("--set replicaCount=1")
	token := testkit.WriteFile(t, t.TempDir(), "awx.token", "read-only\n")
	s.run(strings.Replace(s.fromDocs("kubernetes.md", "awx.token"), "awx.token", token, 1))
	s.await("kubectl -n awx logs -l meshgate.io/gateway --tail=-1", "awx-service.awx.svc")
}
