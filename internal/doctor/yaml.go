package doctor

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxVisits bounds the work that aliases and merge keys can multiply.
const maxVisits = 200_000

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
	return document.Content[0], nil
}

// walker reads YAML nodes and keeps the first error, so that its callers need
// not check each value. Decoding into structs would not do: Receptor matches
// keys in any letter case.
type walker struct {
	err    error
	visits int
}

// fields maps the lower-case keys of a YAML mapping to their values.
type fields map[string]*yaml.Node

func (w *walker) failAt(node *yaml.Node, format string, args ...any) {
	w.err = cmp.Or(w.err, fmt.Errorf("line %d: %s", node.Line, fmt.Sprintf(format, args...)))
}

// visit follows an alias. It returns nil for null, and after an error.
func (w *walker) visit(node *yaml.Node) *yaml.Node {
	if node == nil {
		return nil
	}
	if w.visits++; w.visits > maxVisits {
		w.failAt(node, "the file expands to more than %d values", maxVisits)
	}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if w.err != nil || node.Tag == "!!null" {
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
	if node = w.visit(node); node != nil && node.Kind == yaml.ScalarNode {
		found[bareKey] = node
	} else {
		w.collect(found, node, 0)
	}
	return found
}

func (w *walker) collect(found fields, node *yaml.Node, depth int) {
	const maxDepth = 20
	if node = w.visit(node); node == nil {
		return
	}
	if node.Kind != yaml.MappingNode {
		w.failAt(node, "expected keys and values")
		return
	}
	if depth > maxDepth {
		w.failAt(node, "merge keys are nested more than %d deep", maxDepth)
		return
	}
	var merged []*yaml.Node
	for i := 0; i+1 < len(node.Content) && w.err == nil; i += 2 {
		key, value := strings.ToLower(w.text(node.Content[i])), node.Content[i+1]
		if key == "<<" {
			merged = append(merged, w.items(value)...)
		} else if depth == 0 || found[key] == nil {
			found[key] = value
		}
	}
	for _, other := range merged {
		w.collect(found, other, depth+1)
	}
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
