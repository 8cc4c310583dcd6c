// Package yamltree walks a parsed YAML document, through its aliases and merge
// keys. The readers of meshgate's and Receptor's config files need that, as
// decoding into structs would lose line numbers and match keys by letter case.
package yamltree

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

// Follow returns the node that an alias stands for, and any other node itself.
func Follow(node *yaml.Node) *yaml.Node {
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
// visited with no pairs. The document must have passed [Check].
func EachMapping(node *yaml.Node, visit func(mapping *yaml.Node, pairs []Pair)) {
	var pairs []Pair
	var merged []*yaml.Node
	if node = Follow(node); node.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(node.Content, 2) {
			switch key, value := Follow(pair[0]), Follow(pair[1]); {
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
