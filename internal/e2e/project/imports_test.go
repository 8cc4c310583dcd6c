// Package project checks the source tree itself.
package project

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/meshgate/meshgate/"

var tree = os.DirFS("../../..")

// layers runs from the top. A package may import only those below its own
// layer, and those in its own folder.
var layers = [][]string{
	{"bench", "internal/e2e"},
	{"internal/testkit"},
	{"cmd"},
	{"internal/daemon", "internal/demo"},
	{"internal/doctor"},
	{"internal/admin", "internal/kube", "internal/tunnel", "internal/relay", "metrics"},
	{"internal/nodes", "internal/receptor"},
	{"internal/awx"},
	{"internal/certs", "internal/config"},
	{"internal/filewatch", "internal/logging"},
	{"proxy"},
	{"internal/handover"},
	{"internal/pump"},
	{"internal/activity", "internal/systemd", "internal/resource"},
	{"tlsutil"},
}

// confined names the only folders that may import some large or unfit libraries.
var confined = map[string][]string{
	"k8s.io":                       {"internal/kube", "internal/testkit/kubetest"},
	"github.com/quic-go":           {"internal/tunnel/carrier"},
	"github.com/gorilla/websocket": {"internal/testkit"},
	"golang.org/x/net/websocket":   {"internal/demo", "bench"},
	module + "internal/testkit":    {"internal/testkit", "bench"},
}

func inside(pkg, folder string) bool { return pkg == folder || strings.HasPrefix(pkg, folder+"/") }

func place(t *testing.T, pkg string) (layer int, folder string) {
	for layer, folders := range layers {
		if at := slices.IndexFunc(folders, func(folder string) bool { return inside(pkg, folder) }); at >= 0 {
			return layer, folders[at]
		}
	}
	t.Fatalf("%s is in no layer", pkg)
	return 0, ""
}

// files lists the tree's files that have a suffix, whatever system they are for.
func files(t *testing.T, suffix string) (found []string) {
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains([]string{".git", "testdata", "dist"}, entry.Name()) {
			return fs.SkipDir
		}
		if strings.HasSuffix(name, suffix) {
			found = append(found, name)
		}
		return err
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("found %d files (%v)", len(found), err)
	}
	return found
}

func TestImportsRunOneWay(t *testing.T) {
	for _, name := range files(t, ".go") {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		source, _ := fs.ReadFile(tree, name)
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
		if err != nil {
			t.Fatal(err)
		}
		pkg := path.Dir(name)
		layer, folder := place(t, pkg)
		for _, spec := range file.Imports {
			imported := strings.Trim(spec.Path.Value, `"`)
			if ours, ok := strings.CutPrefix(imported, module); ok {
				if other, otherFolder := place(t, ours); other <= layer && otherFolder != folder {
					t.Errorf("%s imports %s, which is not below it", name, ours)
				}
			}
			for library, allowed := range confined {
				if inside(imported, library) && !slices.ContainsFunc(allowed, func(folder string) bool { return inside(pkg, folder) }) {
					t.Errorf("%s imports %s, which is only for %v", name, imported, allowed)
				}
			}
		}
	}
}
