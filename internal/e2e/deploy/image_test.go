package deploy

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// The real build is in .ci/image. Here a stand-in for buildah shows where each name would be pushed.
func TestPushDestinations(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("skipped: push.sh needs a POSIX shell")
	}
	tools := t.TempDir()
	must.Succeed(t, os.WriteFile(filepath.Join(tools, "buildah"), []byte("#!/bin/sh\necho \"buildah $*\"\n"), 0o755))
	push := func(destination string) testkit.Result {
		env := []string{"VERSION=", "PATH=" + tools + ":" + os.Getenv("PATH")}
		return testkit.RunCommand(t, process.Command([]string{"sh", deployPath(t, "image/push.sh"), destination}, env))
	}
	tag := parseField(t, readDeploy(t, "helm/meshgate/Chart.yaml")).text("appVersion")

	for destination, target := range map[string]string{
		"registry.example.com/meshgate":             "docker://registry.example.com/meshgate:" + tag,
		"registry.example.com:5000/team/meshgate":   "docker://registry.example.com:5000/team/meshgate:" + tag,
		"registry.example.com:5000/meshgate:latest": "docker://registry.example.com:5000/meshgate:latest",
		"oci:my images": "oci:my images:" + tag,
	} {
		testkit.WantText(t, output(t, push(destination)), "--platform linux/amd64,linux/arm64", " "+target+"\n")
	}
	for _, destination := range []string{"", "meshgate", "https://registry.example.com/meshgate", "registry.example.com/"} {
		if result := push(destination); result.Code != 2 || strings.Contains(result.Stdout, "buildah") {
			t.Errorf("%q: want a refusal before any build, got %v", destination, result)
		}
	}
}
