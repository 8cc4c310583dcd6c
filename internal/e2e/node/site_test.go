//go:build linux

package node

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

// quickValues spare a test the defaults' waits, and leave the node room for many pods.
const quickValues = "--set minReadySeconds=0,resources.requests.cpu=10m,config.timeouts.drain=2s"

var lastAddress atomic.Int32

// site is a namespace with a hop, as the AWX operator would leave it.
type site struct {
	t         *testing.T
	namespace string
	// host is the mesh's DNS name, which resolves to address outside the cluster.
	host, address string
	// hopAddress is the cluster IP of the hop's Service.
	hopAddress string
	ca         *testkit.CA
}

func newSite(t *testing.T, namespace string) *site {
	return newSiteAt(t, namespace, fmt.Sprint("10.99.1.", lastAddress.Add(1)))
}

func newSiteAt(t *testing.T, namespace, address string) *site {
	s := &site{t: t, namespace: namespace, host: namespace + ".example.com", address: address}
	if namespace == "awx" {
		s.host = "mesh.example.com"
	}
	t.Cleanup(s.remove)
	// node.sh has put a file of its own over /etc/hosts.
	shell(t, fmt.Sprintf(`kubectl create namespace %s; echo %s %s >>"$NODE_STATE/hosts"`, namespace, s.address, s.host))

	dir := t.TempDir()
	cert, key := filepath.Join(dir, "ca.crt"), filepath.Join(dir, "ca.key")
	s.run(fmt.Sprintf(`openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=mesh-ca -out %[1]s -keyout %[2]s
kubectl -n awx create secret tls awx-receptor-ca --cert %[1]s --key %[2]s`, cert, key))
	s.ca = testkit.WrapCA(t, must.Get(pki.LoadCA(cert, key)))

	s.apply(s.fromDocs("kubernetes.md", "kind: AWXMeshIngress"))
	s.apply(`{apiVersion: v1, kind: Service, metadata: {name: mesh},
  spec: {selector: {app.kubernetes.io/name: mesh}, ports: [{name: ws, port: 27199, targetPort: 27199}]}}`)
	s.hopAddress = s.run("kubectl -n awx get service mesh -o jsonpath={.spec.clusterIP}")
	s.apply(strings.NewReplacer("$HOST", s.host, "$ADDRESS", s.hopAddress).Replace(string(must.Get(os.ReadFile("testdata/hop.yaml")))))
	s.awaitHop()
	return s
}

func (s *site) remove() {
	if s.t.Failed() {
		output, _ := try(s.t, s.localize(`kubectl -n awx get pods,events -o wide
for pod in $(kubectl -n awx get pods -o name); do kubectl -n awx logs --all-containers --prefix --tail=30 $pod || true; done`))
		s.t.Log(output)
	}
	_, _ = try(s.t, s.localize("kubectl -n awx delete deployments,daemonsets --all --wait=false")) // The node goes soon anyway.
}

// localize moves text that is written for the docs' namespace and host to the site's.
func (s *site) localize(text string) string {
	return strings.NewReplacer("-n awx", "-n "+s.namespace, "namespace: awx", "namespace: "+s.namespace, "mesh.example.com", s.host).Replace(text)
}

func (s *site) fromDocs(page, text string) string {
	s.t.Helper()
	return fromDocs(s.t, page, text)
}

func (s *site) run(script string) string {
	s.t.Helper()
	return shell(s.t, s.localize(script))
}

// refused runs a script that must fail.
func (s *site) refused(script string) string {
	s.t.Helper()
	output, err := try(s.t, s.localize(script))
	if err == nil {
		s.t.Fatalf("%s succeeded:\n%s", script, output)
	}
	return output
}

func (s *site) await(script, text string) {
	s.t.Helper()
	awaitOutput(s.t, s.localize(script), text)
}

func (s *site) apply(manifests string) {
	s.t.Helper()
	s.run("kubectl -n awx apply -f - <<'END'\n---\n" + manifests + "\nEND")
}

// awaitHop waits until the hop has one pod, and its Service leads there.
func (s *site) awaitHop() {
	s.t.Helper()
	s.run("kubectl -n awx rollout status deployment/mesh")
	s.await(`echo "pods: $(kubectl -n awx get pods -l app.kubernetes.io/name=mesh -o name | wc -l)."`, "pods: 1.")
	s.awaitPort(strings.Join(onNode, " "), s.hopAddress, 27199)
}

func (s *site) awaitPort(prefix, host string, port int) {
	s.t.Helper()
	s.await(fmt.Sprintf("%s timeout 2 bash -c ': </dev/tcp/%s/%d'", prefix, host, port), "")
}

func helmUpgrade(flags string) string {
	return "helm upgrade --install meshgate deploy/helm/meshgate -n awx " + flags
}

// install installs the chart, and waits until it can be reached from outside.
func (s *site) install(flags string) {
	s.t.Helper()
	s.run(helmUpgrade(quickValues + " " + flags))
	s.run("kubectl -n awx rollout status deployment/meshgate")
	s.expose("meshgate")
}

// expose does a load balancer controller's part; kube-proxy does the rest.
func (s *site) expose(service string) {
	s.t.Helper()
	s.run(fmt.Sprintf(`kubectl -n awx patch service %s --subresource=status --type=merge -p '{"status": {"loadBalancer": {"ingress": [{"ip": %q}]}}}'`,
		service, s.address))
	s.awaitPort("", s.address, 443)
}

func (s *site) gatewayPods() []string {
	s.t.Helper()
	return strings.Fields(s.run("kubectl -n awx get pods -l meshgate.io/gateway -o jsonpath={.items[*].metadata.name}"))
}

// putSecret makes or renews a Secret with a certificate for the mesh's name.
func (s *site) putSecret(name string, leaf *pki.Leaf) {
	s.t.Helper()
	files := testkit.CertFiles(s.t, leaf)
	s.run(fmt.Sprintf("kubectl -n awx create secret tls %s --cert %s --key %s --dry-run=client -o yaml | kubectl -n awx apply -f -", name, files.Cert, files.Key))
}
