package kube

import (
	"net/netip"
	"slices"
)

const (
	serviceNameLabel = "kubernetes.io/service-name"
	// sidecarAnnotation is on a Service that leads to meshgate in a hop's pod. It names the hop's own Service.
	sidecarAnnotation = "meshgate.io/sidecar-of"
)

// address is one entry in the status of a Service or an Ingress.
type address struct {
	IP       string `json:"ip,omitempty"`
	Hostname string `json:"hostname,omitempty"`
}

type loadBalancerStatus struct {
	LoadBalancer struct {
		Ingress []address `json:"ingress"`
	} `json:"loadBalancer"`
}

type service struct {
	name         objectName
	externalName bool
	sidecarOf    string
	ports        []servicePort
	// addresses is where the Service can be reached, for --publish-service.
	addresses []address
}

// servicePort is a port of a Service or, without Target, of an EndpointSlice.
// The name ties the two together.
type servicePort struct {
	Name     string `json:"name"`
	Protocol string `json:"protocol"`
	Number   int    `json:"port"`
	Target   port   `json:"targetPort"`
}

func usablePorts(ports []servicePort) []servicePort {
	return slices.DeleteFunc(ports, func(p servicePort) bool {
		return p.Protocol != "" && p.Protocol != "TCP" || p.Number < 1 || p.Number > 65535
	})
}

// serviceObject is a Service as the API server sends it.
type serviceObject struct {
	header
	Spec struct {
		Type        string        `json:"type"`
		Ports       []servicePort `json:"ports"`
		ClusterIP   string        `json:"clusterIP"`
		ExternalIPs []string      `json:"externalIPs"`
		Ranges      []string      `json:"loadBalancerSourceRanges"`
	} `json:"spec"`
	Status loadBalancerStatus `json:"status"`
}

func readService(in *serviceObject, _ error) item {
	s := &service{
		name:         objectName{in.Namespace, in.Name},
		sidecarOf:    in.Annotations[sidecarAnnotation],
		externalName: in.Spec.Type == "ExternalName",
		ports:        usablePorts(in.Spec.Ports),
		addresses:    in.Status.LoadBalancer.Ingress,
	}
	for _, ip := range in.Spec.ExternalIPs {
		if !slices.Contains(s.addresses, address{IP: ip}) {
			s.addresses = append(s.addresses, address{IP: ip})
		}
	}
	if len(s.addresses) == 0 && in.Spec.Type != "LoadBalancer" && isAddress(in.Spec.ClusterIP) {
		s.addresses = []address{{IP: in.Spec.ClusterIP}}
	}
	return s
}

func (s *service) addTo(to *snapshot) {
	to.services[s.name] = s
	if hop := (objectName{s.name.namespace, s.sidecarOf}); s.sidecarOf != "" && !s.externalName && len(s.ports) > 0 {
		to.sidecars[hop] = append(to.sidecars[hop], s)
	}
}

// backends returns those of one port of a Service. On Receptor's port the hop's
// sidecar comes first, and the hop itself serves only while that is down.
func (s *snapshot) backends(of *service, portName string) (backends []netip.AddrPort) {
	if slices.ContainsFunc(of.ports, func(p servicePort) bool { return p.Name == portName && p.Number == hopPort }) {
		for _, sidecar := range s.sidecars[of.name] {
			backends = append(backends, readyBackends(s.endpoints[sidecar.name], sidecar.ports[0].Name)...)
		}
		slices.SortFunc(backends, netip.AddrPort.Compare)
	}
	return append(backends, readyBackends(s.endpoints[of.name], portName)...)
}

// portName finds the port that a target means.
func (s *service) portName(t target, endpoints []*endpointSlice) (name string, found bool) {
	find := func(ports []servicePort, matches func(servicePort) bool) {
		if i := slices.IndexFunc(ports, matches); i >= 0 && !found {
			name, found = ports[i].Name, true
		}
	}
	numbered := func(p servicePort) bool { return p.Number == t.port.number }
	if t.port == (port{}) {
		find(s.ports, func(p servicePort) bool { return p.Number == hopPort })
		find(s.ports, func(servicePort) bool { return true })
		return name, found
	}
	find(s.ports, func(p servicePort) bool { return p.Name != "" && p.Name == t.port.name })
	if t.podPort {
		find(s.ports, func(p servicePort) bool { return p.Target == t.port })
		for _, slice := range endpoints {
			find(slice.ports, numbered)
		}
	}
	find(s.ports, numbered)
	return name, found
}

type endpointSlice struct {
	service objectName
	ports   []servicePort
	ready   []netip.Addr
}

type endpointSliceObject struct {
	header
	AddressType string        `json:"addressType"`
	Ports       []servicePort `json:"ports"`
	Endpoints   []struct {
		Addresses  []string `json:"addresses"`
		Conditions struct {
			Ready       *bool `json:"ready"`
			Terminating bool  `json:"terminating"`
		} `json:"conditions"`
	} `json:"endpoints"`
}

func readEndpointSlice(in *endpointSliceObject, _ error) item {
	slice := &endpointSlice{
		service: objectName{in.Namespace, in.Labels[serviceNameLabel]},
		ports:   usablePorts(in.Ports),
	}
	if in.AddressType == "FQDN" {
		return slice // It would be an ExternalName by another road.
	}
	for _, endpoint := range in.Endpoints {
		// The API defines an unknown readiness as ready.
		if state := endpoint.Conditions; state.Terminating || state.Ready != nil && !*state.Ready {
			continue
		}
		for _, text := range endpoint.Addresses {
			if addr, err := netip.ParseAddr(text); err == nil {
				slice.ready = append(slice.ready, addr.Unmap())
			}
		}
	}
	return slice
}

func (e *endpointSlice) addTo(s *snapshot) {
	s.endpoints[e.service] = append(s.endpoints[e.service], e)
}

// readyBackends sorts, so that every replica tries the same hop first.
func readyBackends(endpoints []*endpointSlice, portName string) []netip.AddrPort {
	var backends []netip.AddrPort
	for _, slice := range endpoints {
		for _, p := range slice.ports {
			if p.Name != portName {
				continue
			}
			for _, addr := range slice.ready {
				backends = append(backends, netip.AddrPortFrom(addr, uint16(p.Number)))
			}
		}
	}
	slices.SortFunc(backends, netip.AddrPort.Compare)
	return slices.Compact(backends)
}
