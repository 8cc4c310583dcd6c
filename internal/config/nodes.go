package config

import (
	"fmt"
	"net/netip"

	"go.yaml.in/yaml/v3"
)

// maxNodeName is in bytes. The name becomes a label of several metrics.
const maxNodeName = 255

// Node is a node that should be connected.
type Node struct {
	// Name is the node's ID on a relay or a tunnel.
	Name string `json:"name"`
	// From tells the node by its address where no ID can be seen.
	From []netip.Prefix `json:"from,omitempty"`
}

// readNodes needs the routes and the tunnel to have been read.
func (r *fileReader) readNodes(v value) {
	lines := map[string]int{}
	for _, entry := range v.entries(maxListSize) {
		if r.gaveUp() {
			return
		}
		var node Node
		name := entry
		if entry.node.Kind != yaml.ScalarNode {
			b := entry.block(nodeSchema)
			b.require("name")
			name, node.From = b.get("name"), readNetworks(b.get("from"))
		}
		if !read(name, &node.Name, parseNodeName) {
			continue
		}
		if first, taken := lines[node.Name]; taken {
			name.failf("duplicate node: %s is already on line %d; list all of its addresses under one \"from\"", quote(node.Name), first)
		}
		if len(node.From) == 0 && len(r.settings.Relays) == 0 && r.settings.Tunnel == nil {
			name.warnf(`%s will always be absent: passthrough cannot see a node's ID, so give its address under "from"`, quote(node.Name))
		}
		lines[node.Name] = name.line
		r.settings.Nodes = append(r.settings.Nodes, node)
	}
}

func parseNodeName(text string) (string, error) {
	if len(text) > maxNodeName {
		return "", fmt.Errorf("the name is longer than the limit of %d bytes", maxNodeName)
	}
	return text, nil
}
