package nodes

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/awx"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/proxy"
)

// firstContact is how long AWX may take to notice a new node: a minute each for
// its advertisement, AWX's heartbeat and the health check.
const firstContact = 3 * time.Minute

const (
	fixUnavailable = "AWX sends this node no jobs. " +
		"Mend what its error names, or run meshgate doctor on the node; then run its health check in AWX."
	fixUnknownToAWX = "Removing a node from AWX does not take it out of the mesh. Stop its Receptor, or list it in a relay's deny_nodes. " +
		"If it belongs here, add it to AWX."
)

// sources is where the expected nodes come from.
type sources struct {
	// mu orders the changes. It is taken before the registry's, and never on the data path.
	mu         sync.Mutex
	configured []config.Node
	view       *awx.View
	// joined is nil without AWX.
	joined atomic.Pointer[awxNodes]
}

// awxNodes is AWX's view, joined to the configuration. It never changes.
type awxNodes struct {
	*awx.View
	// configured is by name, and is true for a node that has a `from`.
	configured map[string]bool
}

// Expect replaces the configuration's nodes.
func (r *Registry) Expect(nodes []config.Node) {
	r.sources.mu.Lock()
	defer r.sources.mu.Unlock()
	r.sources.configured = nodes
	r.expect(r.sources.join())
}

// FollowAWX replaces AWX's nodes. The view is nil without AWX.
func (r *Registry) FollowAWX(view *awx.View) {
	r.sources.mu.Lock()
	defer r.sources.mu.Unlock()
	r.sources.view = view
	r.expect(r.sources.join())
}

// join returns every expected node. One of AWX's that has no `from` gets the addresses of its name. It needs mu.
func (s *sources) join() []config.Node {
	if s.view == nil {
		s.joined.Store(nil)
		return s.configured
	}
	joined := &awxNodes{s.view, map[string]bool{}}
	from := map[string][]netip.Prefix{}
	for _, node := range s.configured {
		from[node.Name], joined.configured[node.Name] = node.From, len(node.From) > 0
	}
	configured := newExpected(s.configured, nil, time.Now())
	// The configuration may have its own name for a node, and one link must not count as two nodes.
	isLabel := func(name string) bool {
		_, known := s.view.Nodes[name]
		return !known
	}
	for name, node := range s.view.Nodes {
		if len(node.Routes) == 0 || joined.configured[name] {
			continue
		}
		from[name] = nil
		for _, address := range node.Addresses {
			address = address.Unmap()
			if !slices.ContainsFunc(configured.byNetwork[configured.networkOf(address)], isLabel) {
				from[name] = append(from[name], netip.PrefixFrom(address, address.BitLen()))
			}
		}
	}
	s.joined.Store(joined)
	all := make([]config.Node, 0, len(from))
	for _, name := range slices.Sorted(maps.Keys(from)) {
		all = append(all, config.Node{Name: name, From: from[name]})
	}
	return all
}

// compare adds AWX's word to nodes that have been judged, and returns how its readings go.
func (a *awxNodes) compare(nodes []Node, expected *expected, links []proxy.ConnInfo) *awx.Status {
	if a == nil {
		return nil
	}
	byName := make(map[string]*Node, len(nodes))
	for i := range nodes {
		n := &nodes[i]
		byName[n.Name] = n
		if instance, known := a.Nodes[n.Name]; known {
			n.AWX = &instance.Health
		} else {
			covered := len(a.Nodes) > 0 && (a.Routes == nil || a.Routes[n.Route])
			n.UnknownToAWX = covered && n.Joined && !n.ByAddress
		}
	}
	unnamed := a.unnamedLinks(byName, expected, links)
	for _, n := range byName {
		routes := a.Nodes[n.Name].Routes
		if n.Route == "" && len(routes) > 0 {
			n.Route = routes[0]
		}
		// A link that began well before the node left cannot be its new one.
		couldBeOn := func(route string) bool {
			return !unnamed[route].IsZero() && (!n.Joined || unnamed[route].After(n.Since.Add(-replacedWithin)))
		}
		if n.State == Absent && !a.configured[n.Name] && slices.ContainsFunc(routes, couldBeOn) {
			n.State = Unknown
		}
	}
	return &a.Status
}

// unnamedLinks gives, by route, when the newest link began that could be any node's.
func (a *awxNodes) unnamedLinks(byName map[string]*Node, expected *expected, links []proxy.ConnInfo) map[string]time.Time {
	newest := map[string]time.Time{}
	for i := range links {
		link := &links[i]
		if link.Node != "" || !isLink(link) {
			continue
		}
		k := expected.owner(identity(link), link.Peer.Addr())
		if k.network.IsValid() {
			k.name = expected.byNetwork[k.network][0]
		}
		n := byName[cmp.Or(k.name, k.address.String())]
		if n == nil || n.Links == 0 {
			continue
		}
		// A site that carries several nodes, or that the configuration knows by address, may have a name of its own.
		shared := n.Links > max(n.NodesAtAddress, 1)
		if shared || a.configured[n.Name] {
			n.UnknownToAWX = false
		}
		if (shared || n.AWX == nil && !n.UnknownToAWX) && link.Started.After(newest[link.Route]) {
			newest[link.Route] = link.Started
		}
	}
	return newest
}

// mergeAWX gives merged nodes the latest word from AWX. It returns the worst of the gateways' readings.
func mergeAWX(nodes []Node, lists []List) (worst *awx.Status) {
	lists = slices.DeleteFunc(slices.Clone(lists), func(list List) bool { return list.AWX == nil })
	slices.SortStableFunc(lists, func(a, b List) int { return a.AWX.ReadAt.Compare(b.AWX.ReadAt) })
	latest, unknown := map[string]*Node{}, map[string]bool{}
	for _, list := range lists {
		if worst == nil || worst.Error == "" && list.AWX.Error != "" {
			worst = list.AWX
		}
		for i := range list.Nodes {
			view := &list.Nodes[i]
			unknown[view.Name] = unknown[view.Name] || view.State == Unknown
			if view.AWX != nil || view.UnknownToAWX {
				latest[view.Name] = view
			}
		}
	}
	for i := range nodes {
		n := &nodes[i]
		if view := latest[n.Name]; view != nil {
			n.AWX, n.UnknownToAWX = view.AWX, view.UnknownToAWX
		}
		if n.State == Absent && unknown[n.Name] {
			n.State = Unknown
		}
	}
	return worst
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

// explainAWX is [Node.explain] for what AWX adds.
func (n *Node) explainAWX(now time.Time) (notes []string, fix string) {
	if n.State == Unknown && n.Links == 0 {
		notes = append(notes, "any link that has no name may be its own")
	}
	if n.compared && n.State == Connected && n.ByAddress && !n.Expected {
		notes = append(notes, "no node in AWX has this address: it is behind a NAT, or was removed from AWX")
	}
	if n.AWX != nil && n.AWX.Errors != "" {
		notes = append(notes, "AWX says: "+strings.Join(strings.Fields(n.AWX.Errors), " "))
	}
	switch {
	case n.intrudes():
		return append(notes, "it is in the mesh, but AWX has no such instance"), fixUnknownToAWX
	case n.unavailable(now):
		return notes, fixUnavailable
	default:
		return notes, ""
	}
}
