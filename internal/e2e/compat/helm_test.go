//go:build linux

package compat

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

const chart = "deploy/helm/meshgate"

// schema is the part of JSON Schema that says which values exist.
type schema struct {
	Ref                     string `json:"$ref"`
	Type                    json.RawMessage
	Enum                    []json.RawMessage
	Properties, Definitions map[string]*schema
	Items                   *schema
}

func (f facts) addValues(t *testing.T, path string, s, root *schema) {
	if s.Ref != "" {
		s = root.Definitions[strings.TrimPrefix(s.Ref, "#/definitions/")]
	}
	f.addf("the chart has the value %s", path)
	walkJSON(t, path, s.Type, func(_, kind string) {
		if kind != "" {
			f.addf("the value %s may be of type %s", path, kind)
		}
	})
	for _, choice := range s.Enum {
		f.addf("the value %s may be %s", path, choice)
	}
	for name, property := range s.Properties {
		f.addValues(t, path+"."+name, property, root)
	}
	if s.Items != nil {
		f.addValues(t, path+"[]", s.Items, root)
	}
}

func TestHelmValues(t *testing.T) {
	released, current := versions(t)
	gather := func(v version) facts {
		root, found := new(schema), facts{}
		must.Succeed(t, json.Unmarshal([]byte(v.read(t, chart+"/values.schema.json")), root))
		found.addValues(t, "", root, root)
		return found
	}
	wantKept(t, gather(released), gather(current))
}

// addObjects notes the objects that a chart makes from a file of values.
func (f facts) addObjects(t *testing.T, chartDir, values string) {
	home := t.TempDir()
	result := testkit.RunCommand(t, process.Command(
		[]string{testkit.Program(t, "helm"), "template", "meshgate", chartDir, "--namespace", "awx", "--values", values},
		[]string{"HOME=" + home, "KUBECONFIG=" + filepath.Join(home, "none")}))
	if result.Code != 0 {
		t.Errorf("%s is refused: %s", filepath.Base(values), result.Stderr)
	}
	for decoder := yaml.NewDecoder(strings.NewReader(result.Stdout)); ; {
		var object struct {
			Kind     string
			Metadata struct{ Name, Namespace string }
			Spec     struct {
				Selector struct {
					MatchLabels map[string]string `yaml:"matchLabels"`
				}
			}
		}
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return
		}
		must.Succeed(t, err)
		// A workload's selector cannot be changed, so a new one fails the upgrade.
		f.addf("%s makes the %s %s/%s, selecting %v", filepath.Base(values),
			object.Kind, object.Metadata.Namespace, object.Metadata.Name, object.Spec.Selector.MatchLabels)
	}
}

func TestHelmRendersTheReleasedValues(t *testing.T) {
	released, current := versions(t)
	before, after := facts{}, facts{}
	for _, path := range released.glob(t, chart+"/values.yaml", chart+"/examples/*.yaml", "internal/e2e/deploy/testdata/everything.yaml") {
		before.addObjects(t, filepath.Join(released.tree, chart), filepath.Join(released.tree, path))
		after.addObjects(t, filepath.Join(current.tree, chart), filepath.Join(released.tree, path))
	}
	wantKept(t, before, after)
}

// "helm upgrade --reuse-values" gives the new templates the old defaults, without the new ones.
func TestHelmReusesTheReleasedDefaults(t *testing.T) {
	released, current := versions(t)
	mixed := t.TempDir()
	must.Succeed(t, os.CopyFS(mixed, os.DirFS(filepath.Join(current.tree, chart))))
	defaults := testkit.WriteFile(t, mixed, "values.yaml", released.read(t, chart+"/values.yaml"))
	before, after := facts{}, facts{}
	before.addObjects(t, filepath.Join(released.tree, chart), defaults)
	after.addObjects(t, mixed, defaults)
	wantKept(t, before, after)
}
