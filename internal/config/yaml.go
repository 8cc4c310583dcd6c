package config

import (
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
