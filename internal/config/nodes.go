package config

import (
	"net/netip"
	"strings"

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

// readNodes needs the routes, the tunnel and the awx block to have been read.
func (r *fileReader) readNodes(v value) {
	lines := map[string]int{}
	for _, entry := range v.entries(maxListSize) {
		if r.gaveUp() {
			return
		}
		if entry.node.Kind != yaml.ScalarNode {
			b := entry.block(nodeSchema)
			b.require("name")
			if name, from := b.get("name"), readNetworks(b.get("from")); name.given() {
				if text, ok := name.text(); ok {
					r.addNode(Node{text, from}, name, lines)
				}
			}
			continue
		}
		// Only commas part the names, since a name for an address may hold spaces.
		text, _ := entry.text()
		for name := range strings.SplitSeq(text, ",") {
			name = strings.TrimSpace(name)
			if name != "" {
				r.addNode(Node{Name: name}, entry, lines)
			}
		}
	}
}

// addNode checks a node whose name is given at a value. Lines holds the names so far.
func (r *fileReader) addNode(node Node, at value, lines map[string]int) {
	switch first, taken := lines[node.Name]; {
	case len(node.Name) > maxNodeName:
		at.failf("the name is longer than the limit of %d bytes", maxNodeName)
	case len(lines) >= maxListSize:
		at.failf("the list is longer than the limit of %d", maxListSize)
	case taken:
		at.failf("duplicate node: %s is already on line %d; list all of its addresses under one \"from\"", quote(node.Name), first)
	case len(node.From) > 0:
	case len(r.settings.Relays) == 0 && r.settings.Tunnel == nil && r.settings.AWX == nil:
		at.warnf(`%s will always be absent: passthrough cannot see a node's ID, so give its address under "from"`, quote(node.Name))
	case strings.ContainsAny(node.Name, "*?["):
		at.warnf("%s is taken as one node's ID, not as a pattern; list each node", quote(node.Name))
	}
	lines[node.Name] = at.line
	r.settings.Nodes = append(r.settings.Nodes, node)
}
