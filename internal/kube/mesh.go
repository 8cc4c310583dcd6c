package kube

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/meshgate/meshgate/proxy"
)

const (
	meshKind = "AWXMeshIngress"
	// controllerMeshKind is the same kind, as Red Hat's operator names it.
	controllerMeshKind = "AutomationControllerMeshIngress"
	hopPort            = 27199
)

// dialByAddress is the only way that works: the operator registers
// external_hostname with AWX, and its task fails without one.
const dialByAddress = "put the address in both spec.external_hostname and spec.external_ipaddress, with ingress_type: none"

func isMeshKind(kind string) bool { return kind == meshKind || kind == controllerMeshKind }

type meshIngress struct {
	header
	Spec struct {
		Hostname           string `json:"external_hostname"`
		Address            string `json:"external_ipaddress"`
		IngressAnnotations string `json:"ingress_annotations"`
	} `json:"spec"`
}

func readMeshIngress(mesh *meshIngress, err error) item {
	o := mesh.object()
	o.rules = []rule{{
		hosts:       mesh.hosts(o),
		targets:     []target{{service: o.Name, port: port{number: hopPort}}},
		services:    []string{o.Name},
		restriction: mesh.plannedRestriction(),
	}}
	return o.finish(mesh.Annotations, err)
}

func (m *meshIngress) hosts(o *object) []string {
	var hosts []string
	name, address := strings.TrimSpace(m.Spec.Hostname), strings.TrimSpace(m.Spec.Address)
	switch host, err := proxy.ParseHost(name); {
	case name == "":
		o.warn(reasonNoHost, "Set spec.external_hostname to the name that peers dial, or the operator cannot register the hop. "+
			"If they dial an address, "+dialByAddress)
	case err != nil:
		o.warn(reasonInvalidHost, "Correct spec.external_hostname: %v", err)
	case strings.HasPrefix(host, "*"):
		o.warn(reasonInvalidHost, "spec.external_hostname must be the one name that peers dial, not %q", host)
	default:
		hosts = append(hosts, host)
	}
	if address != "" {
		if host, err := proxy.ParseHost(address); err == nil && isAddress(host) {
			hosts = append(hosts, host)
		} else {
			o.warn(reasonInvalidHost, "Correct spec.external_ipaddress: %.100q is not an IP address", address)
		}
	}
	return slices.Compact(hosts)
}

// plannedRestriction reads the annotations that the operator is going to put
// on the object that it generates, so that they bind before that one exists.
func (m *meshIngress) plannedRestriction() restriction {
	var annotations map[string]string
	if err := yaml.Unmarshal([]byte(m.Spec.IngressAnnotations), &annotations); err != nil {
		return unenforceable("spec.ingress_annotations, which may hold a restriction, is not a YAML map of strings")
	}
	return annotationRestriction(annotations)
}
