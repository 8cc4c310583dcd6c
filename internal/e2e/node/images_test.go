//go:build linux

package node

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

// These are the names that the docs use, so that their commands run unchanged.
const (
	image    = "registry.example.com/meshgate:0.1.0"
	newImage = "registry.example.com/meshgate:NEW-TAG"
	hopImage = "registry.example.com/hop:1"
)

// receptorPath is empty where stand-ins take Receptor's place.
var receptorPath, _ = exec.LookPath("receptor")

func importImages(t *testing.T) {
	busybox := testkit.Program(t, "busybox")
	importImage(t, "registry.example.com/pause:1", `{"Entrypoint": ["/bin/sleep", "2147483647"], "User": "65535"}`, map[string]string{"bin/sleep": busybox})

	hop := map[string]string{"bin/sh": busybox, "bin/stand-in": must.Get(os.Executable())}
	if receptorPath != "" {
		hop = map[string]string{"bin/sh": busybox, "bin/receptor": receptorPath}
	}
	importImage(t, hopImage, `{"Env": ["PATH=/bin"], "User": "1000"}`, hop)

	if archive := os.Getenv("MESHGATE_TEST_IMAGE"); archive != "" {
		shell(t, "ctr images import "+archive)
	} else {
		t.Log("MESHGATE_TEST_IMAGE names no archive from .ci/image, so the image is put together from the binary")
		importImage(t, image, `{"Entrypoint": ["/usr/local/bin/meshgate"], "Env": ["PATH=/usr/local/bin"], "User": "65532:65532"}`,
			map[string]string{"usr/local/bin/meshgate": testkit.Binary(t)})
	}
	shell(t, "ctr images tag "+image+" "+newImage)
}

// importImage makes an image of some programs, by their paths in it, and of the libraries that they load.
func importImage(t *testing.T, name, config string, programs map[string]string) {
	dir := t.TempDir()
	for path, source := range programs {
		shell(t, fmt.Sprintf(`cd %q; install -D %q root/%s
for library in $(ldd %[2]q 2>/dev/null | grep -o '/[^ ]*'); do install -D $library root$library; done`, dir, source, path))
	}
	shell(t, fmt.Sprintf("cd %q; mkdir -m 1777 root/tmp; chmod -R a+rX root; tar -C root -cf layer.tar .", dir))
	layer := sha256.Sum256(must.Get(os.ReadFile(filepath.Join(dir, "layer.tar"))))
	testkit.WriteFile(t, dir, "config.json", fmt.Sprintf(
		`{"architecture": %q, "os": "linux", "config": %s, "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, runtime.GOARCH, config, layer))
	testkit.WriteFile(t, dir, "manifest.json", fmt.Sprintf(`[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, name))
	shell(t, fmt.Sprintf("tar -C %q -c manifest.json config.json layer.tar | ctr images import -", dir))
}

// TestStandInHop is the program of a hop's pod where there is no Receptor.
func TestStandInHop(t *testing.T) {
	hosts := strings.Fields(os.Getenv("STAND_IN_HOSTS"))
	if len(hosts) == 0 {
		t.Skip("skipped: it runs only in a pod of TestNode")
	}
	ca := must.Get(pki.LoadCA("/etc/receptor/tls/ca/mesh-CA.crt", "/etc/receptor/tls/ca/mesh-CA.key"))
	testkit.StartHop(t, testkit.HopOptions{Address: ":27199", Cert: must.Get(ca.Node("mesh", hosts...))})
	select {}
}
