package doctor

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/meshgate/meshgate/internal/yamltree"
	"go.yaml.in/yaml/v3"
)

// maxValues bounds the file with its aliases expanded.
const maxValues = 200_000

// These slips are named and not mended, because Receptor stumbles on them too.
var (
	noBreakSpace = regexp.MustCompile(`(?m)^[ -]*([\w-]+:)?\x{a0}`)
	tabIndent    = regexp.MustCompile(`(?m)^ *\t`)
	codeFence    = regexp.MustCompile("(?m)^```")
)

func parseYAML(text []byte) (*yaml.Node, error) {
	slip := func(pattern *regexp.Regexp, cause string) error {
		at := pattern.FindIndex(text)
		if at == nil {
			return nil
		}
		return fmt.Errorf("line %d: %s", bytes.Count(text[:at[0]], []byte("\n"))+1, cause)
	}
	// YAML takes this one for part of a value, and reports nothing.
	if err := slip(noBreakSpace, "a no-break space stands where YAML needs an ordinary one"); err != nil {
		return nil, err
	}
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return nil, cmp.Or(
			slip(codeFence, "a Markdown code fence is not YAML"),
			slip(tabIndent, "YAML is indented with spaces, not tabs"),
			fmt.Errorf("not valid YAML: %.300s", strings.TrimPrefix(err.Error(), "yaml: ")),
		)
	}
	if len(document.Content) == 0 {
		return nil, errors.New("the file is empty")
	}
	_, err := yamltree.Check(document.Content[0], maxValues, errorAt)
	return document.Content[0], err
}

func errorAt(line int, cause error) error { return fmt.Errorf("line %d: %w", line, cause) }

// walker reads YAML nodes and keeps the first error, so that its callers need
// not check each value.
type walker struct{ err error }

// fields maps the lower-case keys of a YAML mapping to their values.
type fields map[string]*yaml.Node

func (w *walker) failAt(node *yaml.Node, format string, args ...any) {
	w.err = cmp.Or(w.err, errorAt(node.Line, fmt.Errorf(format, args...)))
}

// visit follows an alias. It returns nil for null, and after an error.
func (w *walker) visit(node *yaml.Node) *yaml.Node {
	if node = yamltree.Follow(node); w.err != nil || yamltree.IsNull(node) {
		return nil
	}
	return node
}

// items returns the items of a list, or a single value as a list of one.
func (w *walker) items(node *yaml.Node) []*yaml.Node {
	switch node = w.visit(node); {
	case node == nil:
		return nil
	case node.Kind == yaml.SequenceNode:
		return node.Content
	default:
		return []*yaml.Node{node}
	}
}

// fields reads a mapping. A bare value in its place stands for bareKey.
func (w *walker) fields(node *yaml.Node, bareKey string) fields {
	found := fields{}
	switch node = w.visit(node); {
	case node == nil:
	case node.Kind == yaml.ScalarNode:
		found[bareKey] = node
	default:
		yamltree.EachMapping(node, func(mapping *yaml.Node, pairs []yamltree.Pair) {
			if w.visit(mapping) != nil && mapping.Kind != yaml.MappingNode {
				w.failAt(mapping, "expected keys and values")
			}
			for _, pair := range pairs {
				if key := strings.ToLower(w.text(pair.Key)); mapping == node || found[key] == nil {
					found[key] = pair.Value
				}
			}
		})
	}
	return found
}

func (w *walker) text(node *yaml.Node) string {
	if node = w.visit(node); node == nil {
		return ""
	}
	if node.Kind != yaml.ScalarNode {
		w.failAt(node, "expected a single value")
	}
	return node.Value
}

func (w *walker) flag(node *yaml.Node) bool {
	switch text := w.text(node); strings.ToLower(text) {
	case "true", "t", "yes", "y", "on", "1":
		return true
	case "false", "f", "no", "n", "off", "0", "":
		return false
	default:
		w.failAt(node, "expected true or false, not %.40q", text)
		return false
	}
}
