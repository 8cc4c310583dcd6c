package kube

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshgate/meshgate/proxy"
)

// ignoreAnnotation excludes an object. Its restrictions still count, so that
// excluding it opens nothing, unless the value is ignoreEntirely.
const (
	ignoreAnnotation = "meshgate.io/ignore"
	ignoreEntirely   = "all"
)

// maxObjectSize bounds the hosts, and the references to Services, of a served
// object. Its cost is their product, and every other route would wait for it.
const maxObjectSize = 256

// The reasons of our Events. All but the first are Warnings.
const (
	reasonAccepted        = "Accepted"
	reasonNoHost          = "NoHost"
	reasonInvalidHost     = "InvalidHost"
	reasonHostConflict    = "HostConflict"
	reasonAddressConflict = "AddressConflict"
	reasonUnenforceable   = "UnenforceableRestriction"
	reasonUnsupported     = "Unsupported"
	reasonBackendRefused  = "BackendRefused"
	reasonServiceNotFound = "ServiceNotFound"
	reasonPortNotFound    = "PortNotFound"
	reasonNoEndpoints     = "NoEndpoints"
)

// objectName identifies an object among those of its kind.
type objectName struct{ namespace, name string }

// reference identifies an object in the cluster, as an Event does.
type reference struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
	UID        string `json:"uid"`
}

func (r reference) String() string { return r.Kind + " " + r.Namespace + "/" + r.Name }

// notice is something that an operator should know about an object.
type notice struct {
	about           reference
	reason, message string
}

// object is an AWXMeshIngress, Ingress, IngressRouteTCP or Route, reduced to
// what they have in common. It never changes once decoded.
type object struct {
	reference
	created time.Time
	// generatedBy names the AWXMeshIngress that owns the object.
	generatedBy string
	// foreign says why the object is taken to be another ingress controller's,
	// and how to change that. It gets no routes and no Events, but its
	// restrictions count.
	foreign  string
	excluded bool
	rules    []rule
	problems []notice

	// class and addresses are an Ingress's class and current status.
	class     string
	addresses []address
}

// rule sends some hosts to some Services of the object's namespace.
type rule struct {
	hosts []string
	// targets is empty for a rule that cannot be served.
	targets []target
	// services has every Service that the rule names, served or not.
	services    []string
	restriction restriction
	sendProxy   int
	// prioritized is true for a Traefik rule with a priority, which is not followed.
	prioritized bool
}

// target is one port of a Service.
type target struct {
	service string
	port    port
	// podPort makes a number mean the pods' port, as it does in a Route.
	podPort bool
}

// port is a name or a number. The zero value means that none was given.
type port struct {
	name   string
	number int
}

// UnmarshalJSON never fails, as that would hide the rest of the object. What
// is not a port becomes a name that matches none.
func (p *port) UnmarshalJSON(data []byte) error {
	text := strings.Trim(string(data), `"`)
	if number, err := strconv.Atoi(text); err == nil && number > 0 {
		p.number = number
	} else if text != "null" {
		p.name = text
	}
	return nil
}

func (p port) String() string {
	if p.name != "" {
		return fmt.Sprintf("%.63q", p.name)
	}
	return strconv.Itoa(p.number)
}

// header is the part that every kind shares on the wire.
type header metav1.PartialObjectMetadata

func (h *header) object() *object {
	o := &object{
		reference: reference{h.APIVersion, h.Kind, h.Namespace, h.Name, string(h.UID)},
		created:   h.CreationTimestamp.Time,
	}
	for _, owner := range h.OwnerReferences {
		if isMeshKind(owner.Kind) {
			o.generatedBy = owner.Name
		}
	}
	return o
}

// finish applies what binds all of an object's rules: its annotations, and any
// error in decoding it, since the unreadable part may be a restriction.
func (o *object) finish(annotations map[string]string, decodeErr error) *object {
	shared := annotationRestriction(annotations)
	if decodeErr != nil {
		shared = unenforceable("the object is malformed: %.300v", decodeErr)
		if len(o.rules) == 0 {
			o.rules = []rule{{}}
		}
	}
	ignore, annotated := annotations[ignoreAnnotation]
	ignore = strings.ToLower(strings.TrimSpace(ignore))
	o.excluded = annotated && ignore != "false"
	for i := range o.rules {
		o.rules[i].restriction = o.rules[i].restriction.and(shared)
	}
	if ignore == ignoreEntirely {
		o.rules = nil
	}
	o.limitSize()
	return o
}

// limitSize leaves an oversized object its restrictions, and no routes.
func (o *object) limitSize() {
	var hosts, services int
	for _, r := range o.rules {
		hosts += len(r.hosts)
		services += len(r.services)
	}
	if max(hosts, services) <= maxObjectSize {
		return
	}
	o.problems = nil
	o.warn(reasonUnsupported, "Not served: split the object, as it may have at most %d hosts and %[1]d references to Services",
		maxObjectSize)
	for i := range o.rules {
		o.rules[i].targets = nil
	}
}

func (o *object) addTo(s *snapshot) { s.objects = append(s.objects, o) }

func (o *object) warn(reason, format string, args ...any) {
	p := notice{o.reference, reason, fmt.Sprintf(format, args...)}
	if len(o.problems) < maxNoticesPerObject && !slices.Contains(o.problems, p) {
		o.problems = append(o.problems, p)
	}
}

// hostNames returns the valid ones of the names in a field, in canonical form.
func (o *object) hostNames(field string, names ...string) []string {
	var hosts []string
	for _, name := range names {
		host, err := proxy.ParseHost(name)
		switch {
		case name == "" || name == "*":
			o.warn(reasonNoHost, "A host is needed, as meshgate makes no catch-all route: set %s, "+
				"or spec.external_hostname of the AWXMeshIngress that generates this object", field)
		case err != nil:
			o.warn(reasonInvalidHost, "Correct %s: %v", field, err)
		case isAddress(host):
			o.warn(reasonInvalidHost, "%s must be a name, as peers that dial %s send no SNI: "+
				"in the AWXMeshIngress, "+dialByAddress, field, host)
		case !slices.Contains(hosts, host):
			hosts = append(hosts, host)
		}
	}
	return hosts
}

func isAddress(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// oldestFirst breaks ties by name, so that every replica agrees.
func oldestFirst(a, b *object) int {
	return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.Namespace, b.Namespace),
		cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.APIVersion, b.APIVersion))
}
