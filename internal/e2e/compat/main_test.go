//go:build linux

// Package compat is the compatibility gate, which .ci/compat runs.
//
// It keeps no list of what was released. Each test gathers facts, such as "serve
// takes --listen", in the same way from the released tree and binary and from
// today's. Every released fact must still hold; new ones are welcome.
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

// version is one version's source and binary.
type version struct{ tree, binary string }

func versions(t *testing.T) (released, current version) {
	t.Helper()
	folder := os.Getenv("MESHGATE_TEST_RELEASED")
	if folder == "" {
		t.Skip("skipped: run .ci/compat, which builds the released commit")
	}
	t.Parallel()
	return version{filepath.Join(folder, "tree"), filepath.Join(folder, "meshgate")}, version{testkit.Root(t), testkit.Binary(t)}
}

func (v version) run(t *testing.T, args ...string) testkit.Result {
	t.Helper()
	return testkit.RunCommand(t, process.Command(append([]string{v.binary}, args...), nil))
}

func (v version) read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(v.tree, path))
	must.Succeed(t, err)
	return string(text)
}

// glob returns the paths, from the root of the tree, that match any pattern.
func (v version) glob(t *testing.T, patterns ...string) (paths []string) {
	t.Helper()
	for _, pattern := range patterns {
		matches := must.Get(filepath.Glob(filepath.Join(v.tree, pattern)))
		if len(matches) == 0 {
			t.Fatalf("%s has no %s", v.tree, pattern)
		}
		for _, match := range matches {
			paths = append(paths, must.Get(filepath.Rel(v.tree, match)))
		}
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

// wantKept fails for each released fact that no longer holds.
func wantKept(t *testing.T, released, current facts) {
	t.Helper()
	if len(released) == 0 {
		t.Fatal("nothing was learned about the released version")
	}
	for _, fact := range slices.Sorted(maps.Keys(released)) {
		if !current[fact] {
			t.Errorf("no longer true: %s", fact)
		}
	}
	t.Logf("%d released facts", len(released))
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

// addFields notes the name and type of each field in a JSON document.
func (f facts) addFields(t *testing.T, source, document string) {
	t.Helper()
	walkJSON(t, "", json.RawMessage(document), func(path, scalar string) {
		kind := "a number"
		switch {
		case strings.HasPrefix(scalar, `"`):
			kind = "a string"
		case scalar == "true", scalar == "false":
			kind = "a boolean"
		case scalar == "null", scalar == "":
			return
		}
		f.addf("%s has %s at %s", source, kind, path)
	})
}
