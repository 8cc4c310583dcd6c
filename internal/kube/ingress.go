package kube

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const (
	ownClass              = "meshgate"
	classAnnotation       = "kubernetes.io/ingress.class"
	passthroughAnnotation = "nginx.ingress.kubernetes.io/ssl-passthrough"
)

type ingress struct {
	header
	Spec struct {
		Class          string          `json:"ingressClassName"`
		DefaultBackend *ingressBackend `json:"defaultBackend"`
		Rules          []ingressRule   `json:"rules"`
	} `json:"spec"`
	Status loadBalancerStatus `json:"status"`
}

type ingressRule struct {
	Host string `json:"host"`
	HTTP struct {
		Paths []struct {
			Path    string         `json:"path"`
			Backend ingressBackend `json:"backend"`
		} `json:"paths"`
	} `json:"http"`
}

type ingressBackend struct {
	Service struct {
		Name string `json:"name"`
		Port struct {
			Name   string `json:"name"`
			Number int    `json:"number"`
		} `json:"port"`
	} `json:"service"`
}

// ingressClasses are those, other than our own, whose passthrough Ingresses we serve.
type ingressClasses []string

func (classes ingressClasses) readIngress(in *ingress, err error) item {
	o := in.object()
	o.class = cmp.Or(in.Spec.Class, in.Annotations[classAnnotation])
	o.addresses = in.Status.LoadBalancer.Ingress
	o.foreign = classes.whyForeign(o.class, in.Annotations)

	if len(in.Spec.Rules) == 0 {
		in.Spec.Rules = []ingressRule{{}}
	}
	for _, r := range in.Spec.Rules {
		o.rules = append(o.rules, r.rule(o, in.Spec.DefaultBackend))
	}
	return o.finish(in.Annotations, err)
}

// whyForeign returns nothing for an Ingress that is ours to serve.
func (classes ingressClasses) whyForeign(class string, annotations map[string]string) string {
	const takeOver = "set spec.ingressClassName to " + ownClass
	switch class {
	case ownClass:
		return ""
	case "":
		return "it has no class: " + takeOver
	}
	var reasons, fixes []string
	if !slices.Contains(classes, class) {
		reasons = append(reasons, fmt.Sprintf("its class %.63q is not served", class))
		fixes = append(fixes, "name that class in --ingress-class (the chart's kubernetes.ingressClasses)")
	}
	if passthrough, _ := strconv.ParseBool(annotations[passthroughAnnotation]); !passthrough {
		reason := "it does not ask for passthrough"
		for _, key := range slices.Sorted(maps.Keys(annotations)) {
			if key != passthroughAnnotation && strings.HasSuffix(key, "/ssl-passthrough") {
				reason = "the annotation " + key + " is not read"
			}
		}
		reasons = append(reasons, reason)
		fixes = append(fixes, "annotate it with "+passthroughAnnotation+`: "true"`)
	}
	if len(reasons) == 0 {
		return ""
	}
	return strings.Join(reasons, ", and ") + ": " + strings.Join(fixes, " and ") + ", or " + takeOver
}

// rule serves the backend of the path "/": paths are hidden inside TLS.
func (in *ingressRule) rule(o *object, root *ingressBackend) rule {
	r := rule{hosts: o.hostNames("spec.rules[].host", in.Host)}
	if root != nil {
		r.services = append(r.services, root.Service.Name)
	}
	for _, path := range slices.Backward(in.HTTP.Paths) {
		r.services = append(r.services, path.Backend.Service.Name)
		if path.Path == "" || path.Path == "/" {
			root = &path.Backend
		}
	}
	for _, path := range in.HTTP.Paths {
		if root == nil || path.Backend != *root {
			o.warn(reasonUnsupported, "The path %.100q of host %q is not served: "+
				"TLS passthrough sends a whole host to the backend of the path /", path.Path, in.Host)
		}
	}
	switch {
	case root == nil && len(in.HTTP.Paths) == 0:
		o.warn(reasonUnsupported, "Host %q has no backend: give it the path /", in.Host)
	case root == nil:
	case root.Service.Name == "":
		o.warn(reasonBackendRefused, "The backend of host %q must be a Service", in.Host)
	default:
		r.targets = []target{{service: root.Service.Name, port: port{root.Service.Port.Name, root.Service.Port.Number}}}
	}
	return r
}
