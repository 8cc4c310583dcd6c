// Package deploy tests what is under deploy/ for Kubernetes, with the real
// helm, kustomize, control plane and meshgate.
package deploy

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func deployPath(t *testing.T, path string) string {
	t.Helper()
	return filepath.Join(testkit.Root(t), "deploy", filepath.FromSlash(path))
}

func chartDir(t *testing.T) string {
	t.Helper()
	return deployPath(t, "helm/meshgate")
}

func readDeploy(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(deployPath(t, path))
	must.Succeed(t, err)
	return strings.ReplaceAll(string(content), "\r\n", "\n")
}

func example(t *testing.T, name string) string {
	t.Helper()
	return readDeploy(t, "helm/meshgate/examples/"+name+".yaml")
}

// valueSets returns the defaults, every example, and values that turn everything on.
func valueSets(t *testing.T) map[string]string {
	t.Helper()
	everything, err := os.ReadFile("testdata/everything.yaml")
	must.Succeed(t, err)
	sets := map[string]string{"defaults": "", "everything": string(everything)}
	files, err := os.ReadDir(filepath.Join(chartDir(t), "examples"))
	must.Succeed(t, err)
	for _, file := range files {
		name := strings.TrimSuffix(file.Name(), ".yaml")
		sets[name] = example(t, name)
	}
	return sets
}

// tool runs an outside program, away from the user's own cluster and settings.
func tool(t *testing.T, name string, args ...string) testkit.Result {
	t.Helper()
	home := t.TempDir()
	env := []string{"KUBECONFIG=" + filepath.Join(home, "none"), "KUBECACHEDIR=" + home,
		"HELM_CACHE_HOME=" + home, "HELM_CONFIG_HOME=" + home, "HELM_DATA_HOME=" + home}
	return testkit.RunCommand(t, process.Command(append([]string{testkit.Program(t, name)}, args...), env))
}

func output(t *testing.T, result testkit.Result) string {
	t.Helper()
	if result.Code != 0 {
		t.Fatal(result)
	}
	return result.Stdout
}

// helm runs a helm command with values given as YAML.
func helm(t *testing.T, values string, args ...string) testkit.Result {
	t.Helper()
	// Helm splits a path at commas, which t.TempDir may take from the name of the test.
	file := testkit.WriteFile(t, testkit.ShortDir(t), "values.yaml", values)
	return tool(t, "helm", slices.Concat(args, []string{"--values", file})...)
}

func template(t *testing.T, values string) testkit.Result {
	t.Helper()
	return helm(t, values, "template", "meshgate", chartDir(t), "--namespace=awx", "--kube-version=1.34.0", "--skip-tests")
}

func render(t *testing.T, values string) manifests {
	t.Helper()
	return parseManifests(t, output(t, template(t, values)))
}
