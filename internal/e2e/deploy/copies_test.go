package deploy

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

var update = flag.Bool("update", false, "rewrite the files under deploy/ that are made from others")

const updateCommand = "go test ./internal/e2e/deploy -run Drift -update"

func wantGenerated(t *testing.T, path, content string) {
	t.Helper()
	if *update {
		must.Succeed(t, os.WriteFile(deployPath(t, path), []byte(content), 0o644))
	}
	if readDeploy(t, path) != content {
		t.Errorf("deploy/%s is out of date; run: %s", path, updateCommand)
	}
}

// A chart cannot read outside its folder, so it holds copies.
func TestMonitoringDoesNotDrift(t *testing.T) {
	for _, name := range []string{"alerts.yaml", "dashboard.json"} {
		wantGenerated(t, "helm/meshgate/files/"+name, readDeploy(t, "monitoring/"+name))
	}
}

func TestKustomizeDoesNotDrift(t *testing.T) {
	// Kustomize moves objects to another namespace but does not rewrite arguments, so the pod looks its own up.
	text := output(t, template(t, "extraEnv: [{name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]"))
	text = strings.ReplaceAll(text, "--publish-service=awx/", "--publish-service=$(POD_NAMESPACE)/")
	// Versions of Helm differ in the blank lines that they leave.
	helmOnly := regexp.MustCompile(`(?m)^(# Source: .*| *helm\.sh/chart: .*| *app\.kubernetes\.io/managed-by: .*|)\n`)
	header := "# Generated from deploy/helm/meshgate by: " + updateCommand + "\n"
	wantGenerated(t, "kustomize/meshgate.yaml", header+helmOnly.ReplaceAllString(text, ""))
}

func TestKustomizeOverlay(t *testing.T) {
	t.Parallel()
	overlay := t.TempDir()
	must.Succeed(t, os.CopyFS(filepath.Join(overlay, "base"), os.DirFS(deployPath(t, "kustomize"))))
	testkit.WriteFile(t, overlay, "kustomization.yaml", `
resources: [base]
namespace: tower
images: [{name: registry.example.com/meshgate, newName: registry.example.org/mine, newTag: "7"}]`)
	text := output(t, tool(t, "kustomize", "build", overlay))
	if leftover := regexp.MustCompile(`(?m)[ =]awx(/|$)`).FindString(text); leftover != "" {
		t.Errorf("the old namespace remains in:\n%s", text)
	}
	objects := parseManifests(t, text)
	objects.pod(t).want(t, "spec.containers.0.image", "registry.example.org/mine:7")
	objects["RoleBinding/meshgate@tower"].want(t, "subjects.0.namespace", "tower")
}

func TestDashboardIsRenderedWhole(t *testing.T) {
	t.Parallel()
	configMap := render(t, "monitoring: {grafanaDashboard: {enabled: true}}")["ConfigMap/meshgate-dashboard"]
	configMap.want(t, "metadata.labels.grafana_dashboard", `"1"`)
	if configMap.at("data").entries()["meshgate.json"].text("") != readDeploy(t, "helm/meshgate/files/dashboard.json") {
		t.Error("the ConfigMap's dashboard differs from the file")
	}
}

func TestSidecarUsesTheChartsImage(t *testing.T) {
	t.Parallel()
	image := render(t, "").pod(t).text("spec.containers.0.image")
	parseField(t, readDeploy(t, "sidecar/patch.json")).want(t, "0.value.image", image)
	parseField(t, readDeploy(t, "sidecar/resumable.json")).want(t, "3.value.0.image", image)
}

// In particular, it does not mount the CA.
func TestResumableSidecarDiffersOnlyInItsConfig(t *testing.T) {
	t.Parallel()
	plain := parseField(t, readDeploy(t, "sidecar/patch.json")).at("0.value")
	resumable := parseField(t, readDeploy(t, "sidecar/resumable.json")).at("0.value")
	for key, value := range plain.entries() {
		if key != "args" && key != "volumeMounts" {
			resumable.want(t, key, value.String())
		}
	}
	resumable.want(t, "volumeMounts", "[{name: meshgate-run, mountPath: /run/meshgate}, {name: meshgate-config, mountPath: /etc/meshgate, readOnly: true}]")
}

func TestArgoApplicationRendersTheChart(t *testing.T) {
	t.Parallel()
	spec := parseField(t, readDeploy(t, "argocd/application.yaml")).at("spec")
	text := output(t, helm(t, spec.at("source.helm.valuesObject").String(), "template", spec.text("source.helm.releaseName"),
		filepath.Join(testkit.Root(t), spec.text("source.path")), "--namespace", spec.text("destination.namespace"), "--kube-version=1.34.0"))
	testkit.WantText(t, parseManifests(t, text).pod(t).text("spec.containers.0.image"), spec.text("source.helm.valuesObject.image.repository")+":")
}
