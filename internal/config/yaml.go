package config

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
)

// This file walks a parsed YAML document, through its aliases and merge keys, for
// this package and for the reader of Receptor's config. Decoding into structs
// would lose line numbers, and match keys by letter case.

// FollowAlias returns the node that an alias stands for, and any other node itself.
func FollowAlias(node *yaml.Node) *yaml.Node {
	if node != nil && node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// IsNull reports whether a value is absent or empty.
func IsNull(node *yaml.Node) bool {
	return node == nil || node.Kind == yaml.ScalarNode && node.Tag == "!!null"
}

// Pair is a key and its value, neither of them an alias.
type Pair struct {
	Key, Value *yaml.Node
	// Line is where the key is written.
	Line int
}

// EachMapping calls visit for a mapping and then for each that it merges in
// with "<<", which is YAML's order of precedence. What is not a mapping is
// visited with no pairs. The document must have passed [CheckShape].
func EachMapping(node *yaml.Node, visit func(mapping *yaml.Node, pairs []Pair)) {
	var pairs []Pair
	var merged []*yaml.Node
	node = FollowAlias(node)
	if node.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(node.Content, 2) {
			switch key, value := FollowAlias(pair[0]), FollowAlias(pair[1]); {
			case key.Value != "<<":
				pairs = append(pairs, Pair{key, value, pair[0].Line})
			case value.Kind == yaml.SequenceNode:
				merged = append(merged, value.Content...)
			default:
				merged = append(merged, value)
			}
		}
	}
	visit(node, pairs)
	for _, source := range merged {
		EachMapping(source, visit)
	}
}

// The limits on any document's shape. A long value counts once more for each
// bytesPerValue, since it may be a list in one string.
const (
	maxAliasDepth = 32
	maxNesting    = 100
	bytesPerValue = 32
)

// extent is the size of a node with its aliases expanded.
type extent struct {
	values, aliasDepth int
}

// aliasMeter measures a document without expanding it, so a few lines of
// aliases that stand for a billion values are refused at once.
type aliasMeter struct {
	maxValues int
	errorAt   func(line int, cause error) error
	// anchors gains a node once it is measured, so an alias to one that is not
	// here is inside its own anchor.
	anchors map[*yaml.Node]extent
	used    map[*yaml.Node]bool
}

// CheckShape enforces the limits on a document's shape, after which it is safe to
// walk by recursion. It returns the nodes that an alias refers to.
func CheckShape(root *yaml.Node, maxValues int, errorAt func(line int, cause error) error) (map[*yaml.Node]bool, error) {
	meter := aliasMeter{maxValues, errorAt, map[*yaml.Node]extent{}, map[*yaml.Node]bool{}}
	_, err := meter.measure(root, 0)
	return meter.used, err
}

func (m aliasMeter) measure(node *yaml.Node, nesting int) (extent, error) {
	if nesting > maxNesting {
		return extent{}, m.errorAt(node.Line, fmt.Errorf("lists and blocks are nested deeper than the limit of %d", maxNesting))
	}
	if node.Kind == yaml.AliasNode {
		total, measured := m.anchors[node.Alias]
		if !measured {
			return extent{}, m.errorAt(node.Line, fmt.Errorf("the alias %.120q is inside its own anchor, or in another document", node.Value))
		}
		m.used[node.Alias] = true
		total.aliasDepth++
		if total.aliasDepth > maxAliasDepth {
			return extent{}, m.errorAt(node.Line, fmt.Errorf("aliases refer to aliases deeper than the limit of %d", maxAliasDepth))
		}
		return total, nil
	}
	total := extent{values: 1 + len(node.Value)/bytesPerValue}
	for _, child := range node.Content {
		part, err := m.measure(child, nesting+1)
		if err != nil {
			return extent{}, err
		}
		total = extent{total.values + part.values, max(total.aliasDepth, part.aliasDepth)}
		if total.values > m.maxValues {
			return extent{}, m.errorAt(child.Line,
				fmt.Errorf("with its aliases expanded, the file has more than the limit of %d values", m.maxValues))
		}
	}
	if node.Anchor != "" {
		m.anchors[node] = total
	}
	return total, nil
}
