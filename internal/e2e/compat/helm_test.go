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

func TestStoredHelmValuesAreStillInTheSchema(t *testing.T) {
	gather := func(path string) facts {
		root, found := new(schema), facts{}
		must.Succeed(t, json.Unmarshal([]byte(read(path)), root))
		found.addValues(t, "", root, root)
		return found
	}
	for _, sample := range samples(t, "helm*/values.schema.json") {
		wantKept(t, gather(sample), gather(filepath.Join(testkit.Root(t), chart, "values.schema.json")))
	}
}

// objectsOf returns the objects that a chart makes from a file of values.
func objectsOf(t *testing.T, chartDir, values string) facts {
	home, found := t.TempDir(), facts{}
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
			return found
		}
		must.Succeed(t, err)
		// A workload's selector cannot be changed, so a new one fails the upgrade.
		found.addf("there is the %s %s/%s, selecting %v",
			object.Kind, object.Metadata.Namespace, object.Metadata.Name, object.Spec.Selector.MatchLabels)
	}
}

func TestStoredHelmValuesMakeTheSameObjects(t *testing.T) {
	t.Parallel()
	for _, sample := range samples(t, "helm*/*.yaml") {
		t.Run(filepath.Base(sample), func(t *testing.T) {
			wantKept(t, storedFacts(sample), objectsOf(t, filepath.Join(testkit.Root(t), chart), sample))
		})
	}
}

// "helm upgrade --reuse-values" gives the new templates the old defaults, without the new ones.
func TestHelmReusesStoredDefaults(t *testing.T) {
	t.Parallel()
	for _, sample := range samples(t, "helm*/values.yaml") {
		mixed := t.TempDir()
		must.Succeed(t, os.CopyFS(mixed, os.DirFS(filepath.Join(testkit.Root(t), chart))))
		wantKept(t, storedFacts(sample), objectsOf(t, mixed, testkit.WriteFile(t, mixed, "values.yaml", read(sample))))
	}
}
