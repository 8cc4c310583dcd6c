package deploy

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// localContainer does a kubelet's job without isolation: it writes a
// container's volumes below a folder, and points its arguments there.
type localContainer struct {
	spec      field
	mounts    map[string]string // folders, by the volume's name
	relocate  *strings.Replacer
	args, env []string
}

func newLocalContainer(t *testing.T, spec field) *localContainer {
	t.Helper()
	c := &localContainer{spec: spec, mounts: map[string]string{}}
	root := testkit.ShortDir(t)
	var moves []string
	for _, mount := range spec.at("volumeMounts").items() {
		dir := filepath.Join(root, mount.text("name"))
		must.Succeed(t, os.Mkdir(dir, 0o700))
		c.mounts[mount.text("name")] = dir
		moves = append(moves, mount.text("mountPath")+"/", dir+"/")
	}
	c.relocate = strings.NewReplacer(moves...)
	spec.want(t, "args.0", "serve")
	for _, arg := range spec.at("args").items()[1:] {
		c.args = append(c.args, c.relocate.Replace(arg.text("")))
	}
	for _, variable := range spec.at("env").items() {
		c.env = append(c.env, variable.text("name")+"="+c.relocate.Replace(variable.text("value")))
	}
	return c
}

func chartContainer(t *testing.T, objects manifests, ca *testkit.CA) *localContainer {
	t.Helper()
	c := newLocalContainer(t, objects.pod(t).at("spec.containers.0"))
	c.writeConfig(t, objects)
	files := testkit.CertFiles(t, ca.Node("gateway", "mesh.example.com"))
	for _, volume := range objects.pod(t).at("spec.volumes").items() {
		secret := map[string]string{"tls.crt": files.Cert, "tls.key": files.Key}
		switch volume.text("secret.secretName") {
		case "":
			continue
		case "awx-receptor-ca":
			secret = map[string]string{"tls.crt": files.CA}
		case "meshgate-awx":
			secret = map[string]string{"token": testkit.WriteFile(t, t.TempDir(), "token", "read-only\n")}
		}
		for key, source := range secret {
			must.Succeed(t, os.Link(source, filepath.Join(c.mounts[volume.text("name")], key)))
		}
	}
	return c
}

func (c *localContainer) writeConfig(t *testing.T, objects manifests) {
	t.Helper()
	for name, content := range objects["ConfigMap/meshgate"].at("data").entries() {
		draft := testkit.WriteFile(t, c.mounts["config"], "draft", c.relocate.Replace(content.text("")))
		must.Succeed(t, os.Rename(draft, filepath.Join(c.mounts["config"], name)))
	}
}

// exec is "kubectl exec POD -- meshgate ARGS".
func (c *localContainer) exec(t *testing.T, args ...string) string {
	t.Helper()
	return output(t, testkit.RunEnv(t, c.env, args...))
}

// address returns where the container's port of this name is reached.
func (c *localContainer) address(t *testing.T, name string) string {
	t.Helper()
	ports := c.spec.at("ports").items()
	index := slices.IndexFunc(ports, func(port field) bool { return port.text("name") == name })
	if index < 0 {
		t.Fatalf("the container has no port %q", name)
	}
	return "127.0.0.1:" + ports[index].text("containerPort")
}

// serve binds the container's fixed ports, so it needs a network namespace.
func (c *localContainer) serve(t *testing.T) {
	t.Helper()
	testkit.StartGatewayWith(t, testkit.GatewayOptions{Args: c.args, Env: c.env})
	for name, probe := range c.spec.entries() {
		if strings.HasSuffix(name, "Probe") {
			url := "http://" + c.address(t, probe.text("httpGet.port")) + probe.text("httpGet.path")
			testkit.Eventually(t, name+" to pass", func() bool {
				status, _ := testkit.Get(t, url)
				return status == http.StatusOK
			})
		}
	}
}

// connectThrough joins a peer to a hop on Receptor's port, by way of the port that a Service targets.
func (c *localContainer) connectThrough(t *testing.T, service field, ca *testkit.CA) *testkit.Link {
	t.Helper()
	testkit.StartHop(t, testkit.HopOptions{Address: "127.0.0.1:27199", Cert: ca.Node("mesh", "mesh.example.com")})
	address := c.address(t, service.text("spec.ports.0.targetPort"))
	link := testkit.Peer{Address: address, Host: "mesh.example.com", Cert: ca.Node("exec-1")}.Connect(t)
	must.Succeed(t, link.Echo(100_000))
	testkit.WantText(t, c.exec(t, "status"), "mesh.example.com")
	return link
}

func TestChartsContainerServesAndReloads(t *testing.T) {
	t.Parallel()
	testkit.Program(t, "helm")
	if !testkit.InNamespace(t) {
		return
	}
	const values = `
kubernetes: {enabled: false}
log: {format: json}
config:
  routes:
    - {host: mesh.example.com, backends: [127.0.0.1]}
`
	objects, ca := render(t, values), testkit.NewCA(t, "mesh")
	container := chartContainer(t, objects, ca)
	container.serve(t)
	link := container.connectThrough(t, objects["Service/meshgate"], ca)

	container.writeConfig(t, render(t, values+"    - {host: added.example.com, backends: [127.0.0.1]}"))
	testkit.Eventually(t, "the new route", func() bool {
		return strings.Contains(container.exec(t, "status"), "added.example.com")
	})
	must.Succeed(t, link.Echo(100_000))
}

func TestSidecarServesItsHop(t *testing.T) {
	t.Parallel()
	if !testkit.InNamespace(t) {
		return
	}
	container := newLocalContainer(t, parseField(t, readDeploy(t, "sidecar/patch.json")).at("0.value"))
	// The probes must pass before the hop is up, or the operator's wait for it would fail.
	container.serve(t)
	container.connectThrough(t, parseField(t, readDeploy(t, "sidecar/service.yaml")), testkit.NewCA(t, "mesh"))
}
