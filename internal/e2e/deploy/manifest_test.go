package deploy

import (
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

// field is a part of a YAML document. The zero value is a part that is absent.
type field struct{ node *yaml.Node }

// manifests holds objects by "Kind/name", with "@namespace" added outside awx.
type manifests map[string]field

func parseField(t *testing.T, text string) field {
	t.Helper()
	var document yaml.Node
	must.Succeed(t, yaml.Unmarshal([]byte(text), &document))
	if len(document.Content) == 0 {
		return field{}
	}
	return field{document.Content[0]}
}

func parseManifests(t *testing.T, text string) manifests {
	t.Helper()
	objects := manifests{}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return objects
		}
		must.Succeed(t, err)
		object := field{document.Content[0]}
		key := object.text("kind") + "/" + object.text("metadata.name")
		if namespace := object.text("metadata.namespace"); namespace != "" && namespace != "awx" {
			key += "@" + namespace
		}
		if _, repeated := objects[key]; repeated {
			t.Fatalf("%s appears twice", key)
		}
		objects[key] = object
	}
}

// pod returns the pod template of the Deployment or DaemonSet.
func (m manifests) pod(t *testing.T) field {
	t.Helper()
	for _, object := range m {
		if pod := object.at("spec.template"); pod.node != nil && object.text("kind") != "Job" {
			return pod
		}
	}
	t.Fatal("no object has a pod template")
	return field{}
}

// at follows keys and list indexes, as in "spec.ports.0".
func (f field) at(path string) field {
	if path == "" {
		return f
	}
	for step := range strings.SplitSeq(path, ".") {
		if index, err := strconv.Atoi(step); err == nil && index < len(f.items()) {
			f = f.items()[index]
		} else {
			f = f.entries()[step]
		}
	}
	return f
}

func (f field) text(path string) string {
	if found := f.at(path); found.node != nil {
		return found.node.Value
	}
	return ""
}

func (f field) items() (items []field) {
	if f.node != nil && f.node.Kind == yaml.SequenceNode {
		for _, node := range f.node.Content {
			items = append(items, field{node})
		}
	}
	return items
}

func (f field) entries() map[string]field {
	entries := map[string]field{}
	if f.node != nil && f.node.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(f.node.Content, 2) {
			entries[pair[0].Value] = field{pair[1]}
		}
	}
	return entries
}

// String is the same for equal values, however they were written.
func (f field) String() string {
	var parts []string
	switch {
	case f.node == nil:
		return "(absent)"
	case f.node.Kind == yaml.SequenceNode:
		for _, item := range f.items() {
			parts = append(parts, item.String())
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case f.node.Kind == yaml.MappingNode:
		for key, value := range f.entries() {
			parts = append(parts, key+": "+value.String())
		}
		slices.Sort(parts)
		return "{" + strings.Join(parts, ", ") + "}"
	case f.node.Tag == "!!str":
		return strconv.Quote(f.node.Value)
	default:
		return f.node.Value
	}
}

// want compares the part at path with a value in YAML; "" means absent.
func (f field) want(t *testing.T, path, value string) {
	t.Helper()
	if got, want := f.at(path).String(), parseField(t, value).String(); got != want {
		t.Errorf("%s\n got %s\nwant %s", path, got, want)
	}
}
