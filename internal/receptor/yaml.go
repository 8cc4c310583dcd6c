package receptor

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/meshgate/meshgate/internal/config"
)

// maxValues bounds the file with its aliases expanded.
const maxValues = 200_000

// noBreakSpace is named and not mended, because Receptor stumbles on it too. YAML takes it for part of a value.
var noBreakSpace = regexp.MustCompile(`(?m)^[ -]*([\w-]+:)?\x{a0}`)

func parseYAML(text []byte) (*yaml.Node, error) {
	if at := noBreakSpace.FindIndex(text); at != nil {
		return nil, errorAt(bytes.Count(text[:at[0]], []byte("\n"))+1, errors.New("a no-break space stands where YAML needs an ordinary one"))
	}
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		line, _, cause := config.ExplainSyntax(string(text), err)
		return nil, errorAt(line, cause)
	}
	if len(document.Content) == 0 {
		return nil, errors.New("the file is empty")
	}
	_, err := config.CheckShape(document.Content[0], maxValues, errorAt)
	return document.Content[0], err
}

func errorAt(line int, cause error) error { return fmt.Errorf("line %d: %w", line, cause) }

// configReader reads YAML nodes and keeps the first error, so that its callers need
// not check each value.
type configReader struct {
	err error
	// isList is false for a file of version 2. Receptor reads the plain values in a list of entries as YAML 1.1 does.
	isList bool
	// dir is the file's folder.
	dir string
}

// fields maps the lower-case keys of a YAML mapping to their values.
type fields map[string]*yaml.Node

func (r *configReader) failAt(node *yaml.Node, format string, args ...any) {
	r.err = cmp.Or(r.err, errorAt(node.Line, fmt.Errorf(format, args...)))
}

// resolve follows an alias. It returns nil for null.
func resolve(node *yaml.Node) *yaml.Node {
	node = config.FollowAlias(node)
	if config.IsNull(node) {
		return nil
	}
	return node
}

// itemsOf returns the items of a list, or a single value as a list of one.
func itemsOf(node *yaml.Node) []*yaml.Node {
	switch node := resolve(node); {
	case node == nil:
		return nil
	case node.Kind == yaml.SequenceNode:
		return node.Content
	default:
		return []*yaml.Node{node}
	}
}

// fields reads a mapping. A bare value in its place stands for bareKey.
func (r *configReader) fields(node *yaml.Node, bareKey string) fields {
	found := fields{}
	switch node := resolve(node); {
	case node == nil:
	case node.Kind == yaml.ScalarNode:
		found[bareKey] = node
	default:
		config.EachMapping(node, func(mapping *yaml.Node, pairs []config.Pair) {
			if resolve(mapping) != nil && mapping.Kind != yaml.MappingNode {
				r.failAt(mapping, "expected keys and values")
			}
			for _, pair := range pairs {
				if key := strings.ToLower(r.text(pair.Key)); mapping == node || found[key] == nil {
					found[key] = pair.Value
				}
			}
		})
	}
	return found
}

func (r *configReader) text(node *yaml.Node) string {
	node = resolve(node)
	if node == nil {
		return ""
	}
	if node.Kind != yaml.ScalarNode {
		r.failAt(node, "expected a single value")
	}
	// Receptor writes such a value back as text, so the ID 010 becomes 8.
	var number float64
	switch tag := tagOf(node); {
	case !r.isList:
	case tag == "!!bool":
		return strconv.FormatBool(strings.ContainsAny(node.Value[:1], "yYtT") || strings.EqualFold(node.Value, "on"))
	case tag == "!!float" && node.Decode(&number) == nil:
		return fmt.Sprintf("%f", number)
	case tag == "!!int":
		if n, err := strconv.ParseInt(strings.ReplaceAll(node.Value, "_", ""), 0, 64); err == nil {
			return strconv.FormatInt(n, 10)
		}
	}
	return node.Value
}

var oldBool = regexp.MustCompile(`^(y|Y|yes|Yes|YES|on|On|ON|n|N|no|No|NO|off|Off|OFF)$`)

// tagOf returns the type of a value as YAML 1.1 has it.
func tagOf(node *yaml.Node) string {
	node = config.FollowAlias(node)
	switch {
	case node.Style == 0 && oldBool.MatchString(node.Value):
		return "!!bool"
	case node.Tag == "!!timestamp", node.Tag == "!!bool" && node.Value == "":
		return "!!str"
	default:
		return node.Tag
	}
}

// number returns 0 for what is not one.
func (r *configReader) number(node *yaml.Node) float64 {
	n, _ := strconv.ParseFloat(r.text(node), 64)
	return n
}

func (r *configReader) flag(node *yaml.Node) bool {
	on, err := config.ParseBool(cmp.Or(r.text(node), "false"))
	if err != nil {
		r.failAt(node, "expected true or false, not %.40q", node.Value)
	}
	return on
}
