package kube

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// accepted has one notice for each object that a route comes from.
func accepted(routes table) (notices []notice) {
	served := map[*object][]string{}
	for _, host := range slices.Sorted(maps.Keys(routes)) {
		r := routes[host]
		if r.ports == "" {
			continue // A Warning says which Service or port is missing.
		}
		text := host + " to Service " + r.services
		if len(r.AllowFrom) > 0 {
			text += ", for the sources on its allow list"
		}
		for _, source := range r.sources {
			served[source] = append(served[source], text)
		}
	}
	for _, o := range slices.SortedFunc(maps.Keys(served), oldestFirst) {
		message := fmt.Sprintf("Routing %.900s", strings.Join(served[o], "; "))
		notices = append(notices, notice{o.reference, reasonAccepted, message})
	}
	return notices
}

// leftOut names the objects that lead to a hop and were never considered, as
// they are excluded or look like another controller's. One whose hosts reach
// that hop anyway is not missed.
func leftOut(s *snapshot, routes table) (notices []notice) {
	objects := slices.SortedFunc(slices.Values(s.objects), oldestFirst)
	meshes, routed := meshesOf(objects), map[objectName]bool{}
	for _, r := range routes {
		for service := range strings.SplitSeq(r.services, ",") {
			routed[objectName{r.namespace, service}] = true
		}
	}
	missed := func(o *object, r rule) bool {
		return slices.ContainsFunc(r.services, func(service string) bool {
			name := objectName{o.Namespace, service}
			unserved := func(host string) bool { return !routes[host].leadsTo(name) }
			_, isMesh := meshes[name]
			return (isMesh || s.isHop(name, r.targets)) && (!routed[name] || slices.ContainsFunc(r.hosts, unserved))
		})
	}
	for _, o := range objects {
		if !meshes.unwanted(o) || !slices.ContainsFunc(o.rules, func(r rule) bool { return missed(o, r) }) {
			continue
		}
		why := cmp.Or(o.foreign, "its mesh ingress is excluded: to serve both, remove "+ignoreAnnotation+" there")
		if o.excluded {
			why = "it is excluded: to serve it, remove the annotation " + ignoreAnnotation
		}
		notices = append(notices, notice{about: o.reference, message: "Leads to a hop, but is left out because " + why})
	}
	return notices
}

// leadsTo is false for a nil route.
func (r *route) leadsTo(service objectName) bool {
	return r != nil && r.namespace == service.namespace && slices.Contains(strings.Split(r.services, ","), service.name)
}

// isHop judges a Service by Receptor's port, in the Service or in a reference to it.
func (s *snapshot) isHop(name objectName, targets []target) bool {
	if slices.ContainsFunc(targets, func(t target) bool { return t.service == name.name && t.port.number == hopPort }) {
		return true
	}
	service := s.services[name]
	isHopPort := func(p servicePort) bool { return p.Number == hopPort || p.Target.number == hopPort }
	return service != nil && slices.ContainsFunc(service.ports, isHopPort)
}

// hostsOf returns the names under which TLS is passed through to a hop.
func (s *snapshot) hostsOf(hop objectName) (hosts []string) {
	for _, o := range s.objects {
		for _, r := range o.rules {
			if o.foreign == "" && !isMeshKind(o.Kind) && o.Namespace == hop.namespace && slices.Contains(r.services, hop.name) {
				hosts = append(hosts, r.hosts...)
			}
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}
