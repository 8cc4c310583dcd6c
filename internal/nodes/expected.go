package nodes

import (
	"net/netip"
	"slices"
	"time"

	"github.com/meshgate/meshgate/internal/config"
)

// key identifies a row: by name, or for a source that has none, by address.
type key struct {
	name    string
	address netip.Addr
}

// expected is the configuration's nodes, indexed. It never changes.
type expected struct {
	nodes []config.Node
	// since holds when each was first expected.
	since     map[string]time.Time
	byNetwork map[netip.Prefix][]key
	// lengths holds each prefix length in use, longest first.
	lengths []int
}

func newExpected(nodes []config.Node, before map[string]time.Time, now time.Time) *expected {
	e := &expected{nodes: nodes, since: make(map[string]time.Time, len(nodes)), byNetwork: map[netip.Prefix][]key{}}
	for _, node := range nodes {
		if e.since[node.Name] = before[node.Name]; before[node.Name].IsZero() {
			e.since[node.Name] = now
		}
		for _, network := range node.From {
			// A repeat within one node's list can only be the last entry.
			if keys := e.byNetwork[network]; len(keys) == 0 || keys[len(keys)-1].name != node.Name {
				e.byNetwork[network] = append(keys, key{name: node.Name})
				e.lengths = append(e.lengths, network.Bits())
			}
		}
	}
	slices.Sort(e.lengths)
	e.lengths = slices.Compact(e.lengths)
	slices.Reverse(e.lengths)
	return e
}

func (e *expected) has(k key) bool { return !e.since[k.name].IsZero() }

// owners returns the rows that a connection belongs to. There are several where
// expected nodes share a network, as the connection may be that of any of them.
// An ID is never overruled by an address, which may be shared too.
func (e *expected) owners(id string, address netip.Addr) []key {
	if id != "" {
		return []key{{name: id}}
	}
	address = address.Unmap().WithZone("")
	for _, length := range e.lengths {
		if network, err := address.Prefix(length); err == nil && e.byNetwork[network] != nil {
			return e.byNetwork[network]
		}
	}
	return []key{{address: address}}
}
