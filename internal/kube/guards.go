package kube

import "slices"

// guards knows every restriction on every Service, whoever it was meant for.
// A second road to a Service must not lead around a restriction on the first.
type guards struct {
	byService map[objectName][]guard
	// meshHosts has the hosts of each AWXMeshIngress and of what it generates.
	meshHosts map[serviceHost]bool
}

type guard struct {
	source *object
	rule   *rule
}

type serviceHost struct {
	service objectName
	host    string
}

func collectGuards(all, wanted []*object) guards {
	g := guards{byService: map[objectName][]guard{}, meshHosts: map[serviceHost]bool{}}
	eachService(all, func(service objectName, o *object, r *rule) {
		if !r.restriction.open() {
			g.byService[service] = append(g.byService[service], guard{o, r})
		}
	})
	eachService(wanted, func(service objectName, o *object, r *rule) {
		if o.Kind == meshKind || o.generatedBy != "" {
			for _, host := range r.hosts {
				g.meshHosts[serviceHost{service, host}] = true
			}
		}
	})
	return g
}

func eachService(objects []*object, visit func(objectName, *object, *rule)) {
	for _, o := range objects {
		for i := range o.rules {
			for _, service := range o.rules[i].services {
				visit(objectName{o.Namespace, service}, o, &o.rules[i])
			}
		}
	}
}

// restriction combines all that binds a host of an object: each restriction on
// that host and Service, and for a mesh ingress each one on the Service.
func (g guards) restriction(o *object, host string, targets []target) restriction {
	var all restriction
	for _, target := range targets {
		service := objectName{o.Namespace, target.service}
		isMesh := g.meshHosts[serviceHost{service, host}]
		for _, guard := range g.byService[service] {
			if !isMesh && !slices.Contains(guard.rule.hosts, host) {
				continue
			}
			if all = all.and(guard.rule.restriction); all.obstacle != "" {
				return unenforceable("%s restricts Service %q, and %s", guard.source, target.service, all.obstacle)
			}
		}
	}
	return all
}
