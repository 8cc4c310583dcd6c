package kube

import "slices"

// guards knows every restriction on every Service, whoever it was meant for.
// A second road to a Service must not lead around a restriction on the first.
type guards struct {
	services  map[objectName]*service
	byService map[objectName][]*guard
	// meshHosts has the hosts of each AWXMeshIngress and of what it generates.
	meshHosts map[serviceHost]bool
}

// guard is the rules of one object that put one restriction on one Service.
type guard struct {
	source      *object
	restriction restriction
	rules       []*rule
}

func (g *guard) names(host string) bool {
	return slices.ContainsFunc(g.rules, func(r *rule) bool { return slices.Contains(r.hosts, host) })
}

type serviceHost struct {
	service objectName
	host    string
}

// leadsTo takes a sidecar's Service for its hop's, as both lead to the hop.
func (g guards) leadsTo(o *object, name string) objectName {
	if service := g.services[objectName{o.Namespace, name}]; service != nil && service.sidecarOf != "" {
		name = service.sidecarOf
	}
	return objectName{o.Namespace, name}
}

func (s *snapshot) collectGuards(all, wanted []*object) guards {
	g := guards{services: s.services, byService: map[objectName][]*guard{}, meshHosts: map[serviceHost]bool{}}
	for _, o := range all {
		g.addRestrictions(o)
	}
	for _, o := range wanted {
		if isMeshKind(o.Kind) || o.generatedBy != "" {
			g.addMeshHosts(o)
		}
	}
	return g
}

// addRestrictions groups an object's rules, which all share its allow list, so
// that a long list is intersected once and not once for each rule.
func (g guards) addRestrictions(o *object) {
	type group struct{ service, obstacle string }
	groups := map[group]*guard{}
	for i := range o.rules {
		r := &o.rules[i]
		if r.restriction.open() {
			continue
		}
		for _, name := range r.services {
			key := group{name, r.restriction.obstacle}
			if groups[key] == nil {
				groups[key] = &guard{source: o, restriction: r.restriction}
				service := g.leadsTo(o, name)
				g.byService[service] = append(g.byService[service], groups[key])
			}
			groups[key].rules = append(groups[key].rules, r)
		}
	}
}

func (g guards) addMeshHosts(o *object) {
	for _, r := range o.rules {
		for _, target := range r.targets {
			for _, host := range r.hosts {
				g.meshHosts[serviceHost{g.leadsTo(o, target.service), host}] = true
			}
		}
	}
}

// restriction combines all that binds a host of an object: each restriction on
// that host and Service, and for a mesh ingress each one on the Service.
func (g guards) restriction(o *object, host string, targets []target) restriction {
	var all restriction
	for _, target := range targets {
		service := g.leadsTo(o, target.service)
		isMesh := g.meshHosts[serviceHost{service, host}]
		all = g.narrow(all, service, func(guard *guard) bool { return isMesh || guard.names(host) })
	}
	return all
}

// narrow adds to a restriction those on a Service that bind.
func (g guards) narrow(all restriction, service objectName, binds func(*guard) bool) restriction {
	for _, guard := range g.byService[service] {
		if all.obstacle != "" || !binds(guard) {
			continue
		}
		all = all.and(guard.restriction)
		if all.obstacle != "" {
			all = unenforceable("%s restricts Service %q, and %s", guard.source, service.name, all.obstacle)
		}
	}
	return all
}

// restrictionOn is what binds the routes of a hop's AWXMeshIngress, even one that is excluded.
// The sidecar's Service is named too, as one that was made by hand has no annotation yet.
func (s *snapshot) restrictionOn(hop, sidecar objectName) restriction {
	g := s.collectGuards(slices.SortedFunc(slices.Values(s.objects), oldestFirst), nil)
	always := func(*guard) bool { return true }
	return g.narrow(g.narrow(restriction{}, hop, always), sidecar, always)
}
