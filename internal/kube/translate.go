package kube

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/proxy"
)

// maxBackends is far above any real hop, which has one pod.
const maxBackends = 64

// item is a decoded object of any kind that we watch.
type item interface{ addTo(*snapshot) }

// snapshot is what is known of the cluster at one moment.
type snapshot struct {
	objects   []*object
	services  map[objectName]*service
	endpoints map[objectName][]*endpointSlice
	// sidecars holds Services by the one whose sidecar they lead to.
	sidecars map[objectName][]*service
}

func newSnapshot() *snapshot {
	return &snapshot{
		services: map[objectName]*service{}, endpoints: map[objectName][]*endpointSlice{}, sidecars: map[objectName][]*service{},
	}
}

// route is a host that is served.
type route struct {
	proxy.Route
	destination
	// sources are the objects that agree on the route, oldest first.
	sources []*object
}

// destination is where a rule leads, in a form that can be compared.
type destination struct {
	namespace string
	services  string
	// ports is empty while one of them is unknown.
	ports string
}

// destinationOf leaves the ports unknown.
func destinationOf(o *object, targets []target) destination {
	services := make([]string, len(targets))
	for i, target := range targets {
		services[i] = target.service
	}
	return destination{namespace: o.Namespace, services: strings.Join(services, ",")}
}

func (d destination) serviceNames(home string) (names []string) {
	for service := range strings.SplitSeq(d.services, ",") {
		names = append(names, service+"."+d.namespace+".svc", service+"."+d.namespace)
		if d.namespace == home {
			names = append(names, service)
		}
	}
	return names
}

func (d destination) agrees(other destination) bool {
	return d.namespace == other.namespace && d.services == other.services &&
		(d.ports == other.ports || d.ports == "" || other.ports == "")
}

// table holds routes by their canonical host.
type table map[string]*route

// sorted takes the gateway's own namespace.
func (t table) sorted(home string) []config.ClusterRoute {
	routes := make([]config.ClusterRoute, 0, len(t))
	for _, host := range slices.Sorted(maps.Keys(t)) {
		routes = append(routes, config.ClusterRoute{Route: t[host].Route, Services: t[host].serviceNames(home)})
	}
	return routes
}

// translation turns a snapshot into routes, and says what it left out and why.
type translation struct {
	*snapshot
	guards guards
	routes table
	// claims has the oldest claim to each host, served or kept shut by a restriction.
	claims map[string]claim
	// firstAddress is the IP address that was claimed first. It takes the peers that match no address.
	firstAddress string
	notices      []notice
	noticed      map[notice]bool
	// routed has the Services that an object other than their mesh ingress routes to.
	routed map[objectName]bool
}

// claim is an object's wish to send a host somewhere.
type claim struct {
	owner *object
	destination
	prioritized bool
}

// translate has no side effects, and its result does not depend on the order
// in which objects arrived.
func translate(s *snapshot) (table, []notice) {
	objects := slices.SortedFunc(slices.Values(s.objects), oldestFirst)
	wanted := slices.DeleteFunc(slices.Clone(objects), meshesOf(objects).unwanted)
	t := translation{
		snapshot: s, guards: s.collectGuards(objects, wanted),
		routes: table{}, claims: map[string]claim{}, noticed: map[notice]bool{}, routed: map[objectName]bool{},
	}
	for _, o := range wanted {
		t.serve(o)
	}
	for _, o := range wanted {
		for _, p := range o.problems {
			// On OpenShift it is normal for the host to be in the Route alone.
			hostElsewhere := p.reason == reasonNoHost && isMeshKind(o.Kind) && t.routed[objectName{o.Namespace, o.Name}]
			if !hostElsewhere {
				t.warn(o, p.reason, "%s", p.message)
			}
		}
	}
	return t.routes, t.notices
}

// meshes has each AWXMeshIngress, and says whether it is excluded.
type meshes map[objectName]bool

func meshesOf(objects []*object) meshes {
	excluded := meshes{}
	for _, o := range objects {
		if name := (objectName{o.Namespace, o.Name}); isMeshKind(o.Kind) {
			excluded[name] = excluded[name] || o.excluded
		}
	}
	return excluded
}

// unwanted reports that an object asks us for no routes. Excluding an
// AWXMeshIngress also excludes what the operator generates from it.
func (excluded meshes) unwanted(o *object) bool {
	return o.foreign != "" || o.excluded || excluded[objectName{o.Namespace, o.generatedBy}]
}

func (t *translation) serve(o *object) {
	if i := slices.IndexFunc(o.rules, func(r rule) bool { return r.restriction.obstacle != "" }); i >= 0 {
		t.warn(o, reasonUnenforceable, "Not served: %s", o.rules[i].restriction.obstacle)
		t.reserve(o)
		return
	}
	for _, r := range o.rules {
		if len(r.hosts) == 0 || len(r.targets) == 0 {
			continue
		}
		to, backends, ok := t.resolve(o, r.targets)
		if !ok {
			continue
		}
		for _, host := range r.hosts {
			if t.claim(host, claim{o, to, r.prioritized}) {
				t.add(o, r, &route{Route: proxy.Route{Host: host, Backends: backends, SendProxy: r.sendProxy}, destination: to})
			}
		}
	}
}

// reserve claims the hosts of an object that a restriction keeps from being
// served. Otherwise restricting a host would hand it to whoever asked next.
func (t *translation) reserve(o *object) {
	for _, r := range o.rules {
		for _, host := range r.hosts {
			if _, taken := t.claims[host]; !taken && len(r.targets) > 0 {
				t.grant(host, claim{o, destinationOf(o, r.targets), r.prioritized})
			}
		}
	}
}

func (t *translation) grant(host string, wish claim) {
	t.claims[host] = wish
	if t.firstAddress == "" && isAddress(host) {
		t.firstAddress = host
	}
}

// yieldToFirstAddress keeps a later address from taking the first one's peers. A Service
// or load balancer rewrites the address that was dialled, so most peers match none.
func (t *translation) yieldToFirstAddress(o *object, wish *route) {
	wish.ExactAddress = isAddress(wish.Host) && wish.Host != t.firstAddress
	first := t.claims[t.firstAddress]
	if wish.ExactAddress && !first.agrees(wish.destination) {
		t.warn(o, reasonAddressConflict, "Peers that dial %s reach this hop only where meshgate sees that address, "+
			"as with the PROXY protocol. Otherwise they go to %s of the older %s: have them dial a name",
			wish.Host, t.firstAddress, first.owner)
	}
}

// claim reports whether an object agrees with the oldest claim to a host.
func (t *translation) claim(host string, wish claim) bool {
	oldest, taken := t.claims[host]
	switch {
	case !taken:
		t.grant(host, wish)
	case !oldest.agrees(wish.destination):
		var priority string
		if oldest.prioritized || wish.prioritized {
			priority = ". Traefik's priority is not followed: remove the rule that should lose, " +
				"or exclude its object with " + ignoreAnnotation
		}
		t.warn(wish.owner, reasonHostConflict, "%s is not served from here: the older %s claims it for another Service or port%s",
			host, oldest.owner, priority)
		return false
	case oldest.ports == "":
		oldest.destination = wish.destination
		t.claims[host] = oldest
	}
	return true
}

// add makes a route, or names one more source of it.
func (t *translation) add(o *object, r rule, wish *route) {
	limit := t.guards.restriction(o, wish.Host, r.targets)
	holder := t.routes[wish.Host]
	switch {
	case limit.obstacle != "":
		t.warn(o, reasonUnenforceable, "%s is not served: %s", wish.Host, limit.obstacle)
	case holder == nil:
		wish.AllowFrom = limit.allow
		wish.Source = o.String()
		wish.sources = []*object{o}
		t.routes[wish.Host] = wish
		t.yieldToFirstAddress(o, wish)
		if wish.ports != "" && len(wish.Backends) == 0 {
			t.warn(o, reasonNoEndpoints, "Service %.200q has no ready pod: peers are held until it has one", wish.services)
		}
		for _, target := range r.targets {
			if !isMeshKind(o.Kind) {
				t.routed[objectName{o.Namespace, target.service}] = true
			}
		}
	case !slices.Contains(holder.sources, o):
		holder.sources = append(holder.sources, o)
		holder.Source += ", " + o.String()
		if holder.ports == "" && wish.ports != "" {
			holder.destination, holder.Backends = wish.destination, wish.Backends
		}
	}
}

// resolve finds the backends of a rule. A Service or port that is missing
// leaves the route without backends, so that peers are held until it appears.
func (t *translation) resolve(o *object, targets []target) (to destination, backends []string, ok bool) {
	var ports []string
	for _, target := range targets {
		name := objectName{o.Namespace, target.service}
		svc := t.services[name]
		if svc == nil {
			t.warn(o, reasonServiceNotFound, "Service %.63q was not found: peers are held until it appears", target.service)
			continue
		}
		if svc.externalName {
			t.warn(o, reasonBackendRefused, "Service %q is an ExternalName, which meshgate never follows", target.service)
			return destination{}, nil, false
		}
		portName, found := svc.portName(target, t.endpoints[name])
		if !found {
			t.warn(o, reasonPortNotFound, "Service %q has no TCP port %s", target.service, target.port)
			continue
		}
		ports = append(ports, cmp.Or(portName, "-"))
		for _, backend := range t.backends(svc, portName) {
			if text := backend.String(); len(backends) < maxBackends && !slices.Contains(backends, text) {
				backends = append(backends, text)
			}
		}
	}
	to = destinationOf(o, targets)
	if len(ports) == len(targets) {
		to.ports = strings.Join(ports, ",")
	}
	return to, backends, true
}

func (t *translation) warn(o *object, reason, format string, args ...any) {
	n := notice{o.reference, reason, fmt.Sprintf(format, args...)}
	if !t.noticed[n] {
		t.noticed[n] = true
		t.notices = append(t.notices, n)
	}
}
