//go:build linux

// Package compat is the compatibility gate, which .ci/compat runs.
//
// It holds two promises. What users stored with any release opens whole: testdata has
// samples, with what their release made of them, and none is ever made again. And the
// links of the released commit live through an upgrade, a restart and a tunnel.
package compat

import (
	"encoding/json"
	"fmt"
	"maps"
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

// binaries returns the released commit's and today's.
func binaries(t *testing.T) (released, current string) {
	t.Helper()
	folder := os.Getenv("MESHGATE_TEST_RELEASED")
	if folder == "" {
		t.Skip("skipped: run .ci/compat, which builds the released commit")
	}
	t.Parallel()
	return filepath.Join(folder, "meshgate"), testkit.Binary(t)
}

func run(t *testing.T, args ...string) testkit.Result {
	t.Helper()
	return testkit.RunCommand(t, process.Command(args, nil))
}

func read(path string) string { return string(must.Get(os.ReadFile(path))) }

// samples returns the files of testdata that match a pattern.
func samples(t *testing.T, pattern string) []string {
	t.Helper()
	paths := must.Get(filepath.Glob(filepath.Join(testkit.Root(t), "internal/e2e/compat/testdata", pattern)))
	if len(paths) == 0 {
		t.Fatalf("there is no sample %s", pattern)
	}
	return paths
}

func succeed(t *testing.T, result testkit.Result) string {
	t.Helper()
	if result.Code != 0 {
		t.Fatal(result)
	}
	return result.Stdout
}

// facts are statements about one version that a user may rely on.
type facts map[string]bool

func (f facts) addf(format string, args ...any) { f[fmt.Sprintf(format, args...)] = true }

// wantKept fails for each released fact that no longer holds. New ones are welcome.
func wantKept(t *testing.T, released, current facts) {
	t.Helper()
	if len(released) == 0 {
		t.Fatal("nothing is known of the release")
	}
	for _, fact := range slices.Sorted(maps.Keys(released)) {
		if !current[fact] {
			t.Errorf("no longer true: %s", fact)
		}
	}
}

// storedFacts reads what a release made of a sample, from the file beside it.
func storedFacts(sample string) facts {
	stored := facts{}
	for line := range strings.Lines(read(strings.TrimSuffix(sample, filepath.Ext(sample)) + ".facts")) {
		stored[strings.TrimSuffix(line, "\n")] = true
	}
	return stored
}

// walkJSON visits each scalar with its path, in which a list's items are all "[]".
func walkJSON(t *testing.T, path string, value json.RawMessage, visit func(path, scalar string)) {
	t.Helper()
	switch text := strings.TrimSpace(string(value)); {
	case strings.HasPrefix(text, "{"):
		var object map[string]json.RawMessage
		must.Succeed(t, json.Unmarshal(value, &object))
		for key, member := range object {
			walkJSON(t, path+"."+key, member, visit)
		}
	case strings.HasPrefix(text, "["):
		var list []json.RawMessage
		must.Succeed(t, json.Unmarshal(value, &list))
		for _, item := range list {
			walkJSON(t, path+"[]", item, visit)
		}
	default:
		visit(path, text)
	}
}
