package nodes

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/meshgate/meshgate/internal/awx"
	"github.com/meshgate/meshgate/internal/config"
)

// key identifies a history: by name, by a network that expected nodes share, or for
// a source that has neither, by address.
type key struct {
	name    string
	network netip.Prefix
	address netip.Addr
}

// expected is the nodes of the configuration and of AWX, indexed. It never changes.
type expected struct {
	nodes []config.Node
	// since holds when each was first expected.
	since map[string]time.Time
	// byNetwork holds the names of the nodes that dial from each.
	byNetwork map[netip.Prefix][]string
	// lengths holds each prefix length in use, longest first.
	lengths []int
	// awx is nil without AWX. Placed has the nodes to which the configuration itself gives a `from`.
	awx    *awx.View
	placed map[string]bool
}

func newExpected(nodes []config.Node, before map[string]time.Time, now time.Time) *expected {
	e := &expected{nodes: nodes, since: map[string]time.Time{}, byNetwork: map[netip.Prefix][]string{}, placed: map[string]bool{}}
	for _, node := range nodes {
		e.since[node.Name] = cmp.Or(before[node.Name], now)
		for _, network := range node.From {
			// A repeat within one node's list can only be the last entry.
			if names := e.byNetwork[network]; len(names) == 0 || names[len(names)-1] != node.Name {
				e.byNetwork[network] = append(names, node.Name)
				e.lengths = append(e.lengths, network.Bits())
			}
		}
	}
	slices.Sort(e.lengths)
	e.lengths = slices.Compact(e.lengths)
	slices.Reverse(e.lengths)
	return e
}

func (e *expected) has(k key) bool { return k.network.IsValid() || !e.since[k.name].IsZero() }

// owner returns the history that a connection belongs to. Nodes that share a network
// have one between them, as the connection may be that of any. An ID is never
// overruled by an address, which may be shared too.
func (e *expected) owner(id string, address netip.Addr) key {
	if id != "" {
		return key{name: id}
	}
	network := e.networkOf(address)
	switch names := e.byNetwork[network]; len(names) {
	case 0:
		return addressKey(address)
	case 1:
		return key{name: names[0]}
	default:
		return key{network: network}
	}
}

func addressKey(address netip.Addr) key { return key{address: address.Unmap().WithZone("")} }

// networkOf returns the narrowest network that has the address, or else the zero one.
func (e *expected) networkOf(address netip.Addr) netip.Prefix {
	for _, length := range e.lengths {
		if network, err := address.Unmap().Prefix(length); err == nil && e.byNetwork[network] != nil {
			return network
		}
	}
	return netip.Prefix{}
}

func (e *expected) namesAt(address netip.Addr) []string { return e.byNetwork[e.networkOf(address)] }

// NamesAt returns the expected nodes that dial from an address. The result must not be changed.
func (l List) NamesAt(address netip.Addr) []string { return l.expected.namesAt(address) }

// From returns a test of whether [List.NamesAt] has a name that matches. Its cost
// does not grow with the nodes that share a network.
func (l List) From(matches func(name string) bool) func(netip.Addr) bool {
	found := map[netip.Prefix]bool{}
	for network, names := range l.expected.byNetwork {
		found[network] = slices.ContainsFunc(names, matches)
	}
	return func(address netip.Addr) bool { return found[l.expected.networkOf(address)] }
}
