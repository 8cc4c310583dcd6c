package deploy

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/kubetest"
)

type cluster struct{ *kubetest.Cluster }

// TestCluster shares one control plane, which is slow to start.
func TestCluster(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"helm", "kubectl", "kube-scheduler", "kube-controller-manager"} {
		testkit.Program(t, program)
	}
	c := cluster{kubetest.Start(t)}
	c.InstallCRDs(t, kubetest.MeshIngressCRD)
	c.Kubectl(t, "apply", "--filename=testdata/crds.yaml")
	// Discovery, which the later commands need, lags behind a CRD's Established condition.
	testkit.Eventually(t, "kubectl to know the new kinds", func() bool {
		return tool(t, "kubectl", "get", "servicemonitors,prometheusrules,tlsroutes", "--kubeconfig", c.Kubeconfig).Code == 0
	})
	c.addNodes(t)
	c.StartControllers(t)
	for _, namespace := range []string{"awx", "east", "west"} {
		c.restrictedNamespace(t, namespace)
	}

	t.Run("life cycle", c.testLifeCycle)
	t.Run("every value set", c.testValueSets)
	t.Run("kustomize", c.testKustomize)
	t.Run("scheduling", c.testScheduling)
}

func (c cluster) restrictedNamespace(t *testing.T, name string) {
	t.Helper()
	c.Apply(t, "", `{apiVersion: v1, kind: Namespace, metadata: {name: `+name+`, labels: {
  pod-security.kubernetes.io/enforce: restricted, pod-security.kubernetes.io/warn: restricted}}}`)
}

// install installs or upgrades the release "meshgate", and returns its notes.
func (c cluster) install(t *testing.T, namespace, values string, flags ...string) string {
	t.Helper()
	return output(t, helm(t, values, append([]string{"upgrade", "--install", "meshgate", chartDir(t), "--reset-values",
		"--namespace", namespace, "--create-namespace", "--kubeconfig", c.Kubeconfig}, flags...)...))
}

func (c cluster) object(t *testing.T, namespace, name string) field {
	t.Helper()
	return parseField(t, c.Kubectl(t, "get", name, "--namespace", namespace, "--output=yaml"))
}

// dryRun has the API server validate manifests. A Pod Security warning fails it.
func (c cluster) dryRun(t *testing.T, text string) testkit.Result {
	t.Helper()
	return tool(t, "kubectl", "apply", "--kubeconfig", c.Kubeconfig, "--server-side", "--dry-run=server",
		"--warnings-as-errors", "--filename", testkit.WriteFile(t, t.TempDir(), "manifests.yaml", text))
}

func (c cluster) testLifeCycle(t *testing.T) {
	const namespace = "life-cycle"
	c.restrictedNamespace(t, namespace)
	testkit.WantText(t, c.install(t, namespace, ""), "image.repository is still the example", "exec deployment/meshgate -- meshgate status")
	before := c.object(t, namespace, "deployment/meshgate").at("spec.template").String()

	c.install(t, namespace, "config: {timeouts: {backend_wait: 45s, drain: 1m}}")
	testkit.WantText(t, c.object(t, namespace, "configmap/meshgate").at("data").String(), "backend_wait: 45s")
	if after := c.object(t, namespace, "deployment/meshgate").at("spec.template").String(); after != before {
		t.Errorf("a config change replaced the pods:\n%s\n%s", before, after)
	}

	// Helm 3 merges a Service's ports by number alone, so the docs have it replace the Service.
	var flags []string
	if strings.HasPrefix(output(t, tool(t, "helm", "version", "--short")), "v3.") {
		flags = []string{"--force"}
	}
	c.install(t, namespace, example(t, "tunnel"), flags...)
	service := c.object(t, namespace, "service/meshgate")
	service.want(t, "spec.ports.0.protocol", "TCP")
	service.want(t, "spec.ports.1.protocol", "UDP")

	output(t, tool(t, "helm", "uninstall", "meshgate", "--namespace", namespace, "--kubeconfig", c.Kubeconfig))
	testkit.Eventually(t, "the release's objects to go", func() bool {
		return c.Kubectl(t, "get", "deployments,services,configmaps,serviceaccounts,roles,rolebindings,networkpolicies,poddisruptionbudgets",
			"--namespace", namespace, "--selector=meshgate.io/gateway", "--output=name") == ""
	})
}

// testValueSets gives each rendering to the API server, and its arguments,
// config and RBAC to the real "meshgate check".
func (c cluster) testValueSets(t *testing.T) {
	for _, namespace := range []string{"awx", "west"} {
		c.Apply(t, namespace, `{apiVersion: awx.ansible.com/v1alpha1, kind: AWXMeshIngress, metadata: {name: mesh},
  spec: {deployment_name: awx, external_hostname: `+namespace+`.example.com}}`)
	}
	c.Apply(t, "awx", `{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: mesh}, spec: {ingressClassName: meshgate,
  rules: [{host: ingress.example.com}], defaultBackend: {service: {name: mesh, port: {number: 27199}}}}}`)
	for name, values := range valueSets(t) {
		t.Run(name, func(t *testing.T) {
			// "meshgate check" reads AWX, and must do so on this machine.
			awx := httptest.NewServer(http.NotFoundHandler())
			defer awx.Close()
			text := output(t, template(t, strings.Replace(values, "http://awx-service.awx.svc", awx.URL, 1)))
			if result := c.dryRun(t, text); name == "k3s-hostport" {
				// This also shows that the dry run does apply Pod Security.
				testkit.WantText(t, result.Stderr, `would violate PodSecurity "restricted:latest": hostPort`)
			} else {
				output(t, result)
			}

			objects := parseManifests(t, text)
			container := chartContainer(t, objects, testkit.NewCA(t, "mesh"))
			if name == "gateway-api-sidecar" {
				return // It runs no pod.
			}
			args, host := append([]string{"check"}, container.args...), "mesh.example.com"
			if slices.Contains(args, "--kubernetes") {
				args = append(args, "--kubeconfig", c.kubeconfigWithRBAC(t, objects))
				host = "awx.example.com"
			}
			if name == "namespace-admin" {
				host = "ingress.example.com"
			}
			if slices.Contains(args, "--namespace=west") {
				host = "west.example.com"
			}
			// A new role takes a moment to reach the authorizer.
			testkit.Eventually(t, "meshgate check to pass and list "+host, func() bool {
				result := testkit.RunEnv(t, container.env, args...)
				if result.Code == 2 {
					t.Fatal(result)
				}
				return result.Code == 0 && strings.Contains(result.Stdout, host)
			})
		})
	}
}

// kubeconfigWithRBAC applies only a rendering's ServiceAccount and roles, until the test ends.
func (c cluster) kubeconfigWithRBAC(t *testing.T, objects manifests) string {
	t.Helper()
	for key, object := range objects {
		if strings.Contains(key, "Role") || strings.HasPrefix(key, "ServiceAccount/") {
			c.Apply(t, "awx", object.String())
			if strings.Contains(key, "Role") {
				t.Cleanup(func() { c.Delete(t, "awx", object.String()) })
			}
		}
	}
	return c.ServiceAccountKubeconfig(t, "awx", objects.pod(t).text("spec.serviceAccountName"))
}

func (c cluster) testKustomize(t *testing.T) {
	output(t, c.dryRun(t, c.Kubectl(t, "kustomize", deployPath(t, "kustomize"))))
}
