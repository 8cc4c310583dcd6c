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

// expected is the nodes of the configuration and of AWX, indexed. Once in a [Registry] it never changes.
type expected struct {
	configured []config.Node
	// awx is nil without AWX.
	awx *awx.View
	// since holds when each was first expected.
	since map[string]time.Time

	// byNetwork holds the names of the nodes that dial from each.
	byNetwork map[netip.Prefix][]string
	// lengths holds each prefix length in use, longest first.
	lengths []int
	// placed has the nodes to which the configuration itself gives a `from`.
	placed map[string]bool
}

// indexed works out the rest from the configuration, AWX's view, and the times in since.
func (e *expected) indexed(now time.Time) *expected {
	next := &expected{
		configured: e.configured, awx: e.awx,
		since: map[string]time.Time{}, byNetwork: map[netip.Prefix][]string{}, placed: map[string]bool{},
	}
	for _, node := range e.configured {
		next.add(node.Name, node.From, cmp.Or(e.since[node.Name], now))
		next.placed[node.Name] = len(node.From) > 0
	}
	if e.awx != nil {
		next.addAWX(e.since, now)
	}
	return next
}

func (e *expected) add(name string, from []netip.Prefix, since time.Time) {
	e.since[name] = since
	for _, network := range from {
		// A repeat within one node's list can only be the last entry.
		if names := e.byNetwork[network]; len(names) == 0 || names[len(names)-1] != name {
			e.byNetwork[network] = append(names, name)
		}
		if !slices.Contains(e.lengths, network.Bits()) {
			e.lengths = append(e.lengths, network.Bits())
			slices.SortFunc(e.lengths, func(a, b int) int { return b - a })
		}
	}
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

// NamesAt returns the expected nodes that dial from an address. The result must not be changed.
func (e *expected) NamesAt(address netip.Addr) []string { return e.byNetwork[e.networkOf(address)] }

// From returns a test of whether NamesAt has a name that matches. Its cost
// does not grow with the nodes that share a network.
func (e *expected) From(matches func(name string) bool) func(netip.Addr) bool {
	found := map[netip.Prefix]bool{}
	for network, names := range e.byNetwork {
		found[network] = slices.ContainsFunc(names, matches)
	}
	return func(address netip.Addr) bool { return found[e.networkOf(address)] }
}
