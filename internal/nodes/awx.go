package nodes

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/meshgate/meshgate/internal/awx"
	"github.com/meshgate/meshgate/proxy"
)

// firstContact is how long AWX may take to notice a new node: a minute each for
// its advertisement, AWX's heartbeat and the health check.
const firstContact = 3 * time.Minute

// addAWX expects AWX's nodes that dial here. One that has no `from` gets the addresses of its name.
func (e *expected) addAWX(since map[string]time.Time, now time.Time) {
	// The configuration may have its own name for a node, and one link must not count as two nodes.
	labelled := e.From(func(name string) bool {
		_, known := e.awx.Nodes[name]
		return !known
	})
	for name, node := range e.awx.Nodes {
		if len(node.Routes) == 0 || e.placed[name] {
			continue
		}
		var from []netip.Prefix
		for _, address := range slices.DeleteFunc(slices.Clone(node.Addresses), labelled) {
			from = append(from, netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen()))
		}
		e.add(name, from, cmp.Or(since[name], now))
	}
	for _, names := range e.byNetwork {
		slices.Sort(names)
	}
}

// compare adds AWX's word to nodes that have been judged, and returns how its readings go.
func (e *expected) compare(nodes []Node, links []proxy.ConnInfo) *awx.Status {
	if e.awx == nil {
		return nil
	}
	byName := make(map[string]*Node, len(nodes))
	for i := range nodes {
		n := &nodes[i]
		byName[n.Name] = n
		if instance, known := e.awx.Nodes[n.Name]; known {
			n.AWX = &instance.Health
		} else {
			covered := len(e.awx.Nodes) > 0 && (e.awx.Routes == nil || e.awx.Routes[n.Route])
			n.UnknownToAWX = covered && n.Joined && !n.ByAddress
		}
	}
	unnamed := e.unnamedLinks(byName, links)
	for _, n := range byName {
		routes := e.awx.Nodes[n.Name].Routes
		if n.Route == "" && len(routes) > 0 {
			n.Route = routes[0]
		}
		// A link that began well before the node left cannot be its new one.
		couldBeOn := func(route string) bool {
			return !unnamed[route].IsZero() && (!n.Joined || unnamed[route].After(n.Since.Add(-replacedWithin)))
		}
		if n.State == Absent && !e.placed[n.Name] && slices.ContainsFunc(routes, couldBeOn) {
			n.State = Unknown
		}
	}
	return &e.awx.Status
}

// unnamedLinks gives, by route, when the newest link began that could be any node's.
func (e *expected) unnamedLinks(byName map[string]*Node, links []proxy.ConnInfo) map[string]time.Time {
	newest := map[string]time.Time{}
	for i := range links {
		link := &links[i]
		if link.Node != "" || !isLink(link) {
			continue
		}
		k := e.owner(identity(link), link.Peer.Addr())
		if k.network.IsValid() {
			k.name = e.byNetwork[k.network][0]
		}
		n := byName[cmp.Or(k.name, k.address.String())]
		if n == nil || n.Links == 0 {
			continue
		}
		// A site that proves no ID, carries several nodes, or that the configuration knows by address, may have a name of its own.
		shared := n.Links > max(n.NodesAtAddress, 1)
		if link.SiteHasNoID || shared || e.placed[n.Name] {
			n.UnknownToAWX = false
		}
		if (shared || n.AWX == nil && !n.UnknownToAWX) && link.Started.After(newest[link.Route]) {
			newest[link.Route] = link.Started
		}
	}
	return newest
}

// Disabled reports that AWX has been told to give a node no jobs, so that nothing needs its link.
func (n *Node) Disabled() bool { return n.AWX != nil && !n.AWX.Enabled }

// Ready reports that AWX finds a node healthy.
func (n *Node) Ready() bool { return n.AWX != nil && n.AWX.State == "ready" }

// unavailable reports that AWX cannot use a node, although it is here, or may be.
func (n *Node) unavailable(now time.Time) bool {
	if n.AWX == nil || n.Disabled() || n.Ready() {
		return false
	}
	justInstalled := n.AWX.State == "installed" && now.Sub(n.Since) < firstContact
	return (n.State == Connected || n.State == Unknown) && !justInstalled
}

// intrudes reports that a node is in the mesh under an ID that AWX does not know.
func (n *Node) intrudes() bool { return n.UnknownToAWX && n.Links > 0 }
