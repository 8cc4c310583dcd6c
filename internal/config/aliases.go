package config

import "go.yaml.in/yaml/v3"

// extent is the size of a node with its aliases expanded.
type extent struct {
	values, aliasDepth int
}

// aliasMeter measures a document without expanding it, so a few lines of
// aliases that stand for a billion values are refused at once.
type aliasMeter struct {
	file string
	// anchors gains a node once it is measured, so an alias to one that is not
	// here is inside its own anchor.
	anchors map[*yaml.Node]extent
	used    map[*yaml.Node]bool
}

// checkAliases enforces the limits on a document's shape, after which it is
// safe to walk by recursion. It returns the nodes that an alias refers to.
func checkAliases(file string, root *yaml.Node) (map[*yaml.Node]bool, error) {
	meter := aliasMeter{file, map[*yaml.Node]extent{}, map[*yaml.Node]bool{}}
	_, err := meter.measure(root, 0)
	return meter.used, err
}

func (m aliasMeter) measure(node *yaml.Node, nesting int) (extent, error) {
	at := position{file: m.file, line: node.Line}
	if nesting > maxNesting {
		return extent{}, at.errorf("lists and blocks are nested deeper than the limit of %d", maxNesting)
	}
	if node.Kind == yaml.AliasNode {
		total, measured := m.anchors[node.Alias]
		if !measured {
			return extent{}, at.errorf("the alias %s is inside its own anchor, or in another document", quote(node.Value))
		}
		m.used[node.Alias] = true
		if total.aliasDepth++; total.aliasDepth > maxAliasDepth {
			return extent{}, at.errorf("aliases refer to aliases deeper than the limit of %d", maxAliasDepth)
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
		if total.values > maxValues {
			at.line = child.Line
			return extent{}, at.errorf("with its aliases expanded, the file has more than the limit of %d values", maxValues)
		}
	}
	if node.Anchor != "" {
		m.anchors[node] = total
	}
	return total, nil
}

func followAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.Tag == "!!null"
}
