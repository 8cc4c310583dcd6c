package testkit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

// binaryVariable names a meshgate binary to use in place of building one.
const binaryVariable = "MESHGATE_TEST_BINARY"

// buildDir is where the binary is built. Main makes and removes it.
var buildDir string

// Main is the TestMain of a package that calls [Binary].
func Main(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "meshgate-test"); err == nil {
		// Some tests run the binary as another user.
		err = os.Chmod(buildDir, 0o755)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	os.RemoveAll(buildDir)
	os.Exit(code)
}

// Binary returns the path of the real meshgate, built once for all tests.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := buildOnce()
	must.Succeed(t, err)
	return path
}

// Root returns the directory that holds go.mod.
func Root(t testing.TB) string {
	t.Helper()
	must.Succeed(t, errModuleRoot)
	return moduleRoot
}

// The root is found before any test can change the working directory.
var moduleRoot, errModuleRoot = findModuleRoot()

func findModuleRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("no go.mod above the working directory")
}

var buildOnce = sync.OnceValues(func() (string, error) {
	if path := os.Getenv(binaryVariable); path != "" {
		return path, nil
	}
	if buildDir == "" {
		return "", errors.New("testkit.Binary needs a TestMain that calls testkit.Main")
	}
	if err := errors.Join(errModuleRoot, visitSources()); err != nil {
		return "", err
	}
	path := filepath.Join(buildDir, "meshgate")
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	// Without debug information the link takes half the time.
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-o", path, "./cmd/meshgate")
	build.Dir = moduleRoot
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build meshgate: %w\n%s", err, output)
	}
	return path, nil
})

// visitSources lists the module's directories. go test notes what a test
// opens, so a cached result is then not reused once the binary's sources change.
func visitSources() error {
	return filepath.WalkDir(moduleRoot, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != moduleRoot && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return nil
	})
}
