package kube

import (
	"slices"
	"strings"
)

type openShiftRoute struct {
	header
	Spec struct {
		Host       string         `json:"host"`
		To         routeBackend   `json:"to"`
		Alternates []routeBackend `json:"alternateBackends"`
		Port       struct {
			Target port `json:"targetPort"`
		} `json:"port"`
		TLS struct {
			Termination string `json:"termination"`
		} `json:"tls"`
	} `json:"spec"`
	Status struct {
		Ingress []struct {
			Host       string           `json:"host"`
			Conditions []routeCondition `json:"conditions"`
		} `json:"ingress"`
	} `json:"status"`
}

type routeBackend struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Weight *int   `json:"weight"`
}

type routeCondition struct {
	Type   string `json:"type"`
	Status string `json:"status"`
}

func readRoute(in *openShiftRoute, err error) item {
	o := in.object()
	if !strings.EqualFold(in.Spec.TLS.Termination, "passthrough") {
		o.foreign = "it does not pass TLS through: set spec.tls.termination to passthrough"
	}
	r := rule{hosts: o.hostNames("spec.host", in.host())}
	for _, backend := range append([]routeBackend{in.Spec.To}, in.Spec.Alternates...) {
		if backend.Name == "" || backend.Kind != "" && backend.Kind != "Service" {
			continue
		}
		r.services = append(r.services, backend.Name)
		if hasWeight(backend.Weight) {
			r.targets = append(r.targets, target{service: backend.Name, port: in.Spec.Port.Target, podPort: true})
		}
	}
	if len(r.targets) == 0 {
		o.warn(reasonBackendRefused, "spec.to must name a Service whose weight is not 0")
	}
	o.rules = []rule{r}
	return o.finish(in.Annotations, err)
}

// host falls back on the name that a router has given the Route.
func (in *openShiftRoute) host() string {
	if in.Spec.Host != "" {
		return in.Spec.Host
	}
	for _, router := range in.Status.Ingress {
		if router.Host != "" && !slices.Contains(router.Conditions, routeCondition{"Admitted", "False"}) {
			return router.Host
		}
	}
	return ""
}
