package kube

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/meshgate/meshgate/internal/config"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

const (
	nginxAllow     = "nginx.ingress.kubernetes.io/whitelist-source-range"
	openShiftAllow = "haproxy.router.openshift.io/ip_whitelist"
)

// manifest is an object in a test. Its parts are the insides of YAML flow mappings.
type manifest struct {
	kind, namespace, name, annotations, metadata, body string
}

func (m manifest) annotated(key, value string) manifest {
	m.annotations += fmt.Sprintf("%q: %q,", key, value)
	return m
}

func (m manifest) in(namespace string) manifest {
	m.namespace = namespace
	return m
}

func (m manifest) ownedBy(mesh string) manifest {
	m.metadata += "ownerReferences: [{kind: AWXMeshIngress, name: " + mesh + "}],"
	return m
}

func (m manifest) with(old, replacement string) manifest {
	if !strings.Contains(m.body, old) {
		panic("the manifest lacks " + old)
	}
	m.body = strings.Replace(m.body, old, replacement, 1)
	return m
}

func newManifest(kind, name, format string, args ...any) manifest {
	return manifest{kind: kind, namespace: "awx", name: name, body: fmt.Sprintf(format, args...)}
}

func meshWith(name, spec string) manifest { return newManifest(meshKind, name, "spec: {%s}", spec) }

func meshFor(name, host string) manifest {
	return meshWith(name, fmt.Sprintf("external_hostname: %q", host))
}

func ingressFor(name, host, service string) manifest {
	return newManifest("Ingress", name, "spec: {ingressClassName: meshgate, rules: [{host: %q, http: {paths: ["+
		"{path: /, backend: {service: {name: %s, port: {number: 27199}}}}]}}]}", host, service)
}

func traefikFor(name, match, service string) manifest {
	return newManifest("IngressRouteTCP", name, "spec: {entryPoints: [websecure], tls: {passthrough: true}, "+
		"routes: [{match: %q, services: [{name: %s, port: 27199}]}]}", match, service)
}

func routeFor(name, host, service string) manifest {
	return newManifest("Route", name, "spec: {host: %q, tls: {termination: passthrough}, "+
		"to: {kind: Service, name: %s}, port: {targetPort: ws}}", host, service)
}

func serviceFor(name string) manifest {
	return newManifest("Service", name, "spec: {ports: [{name: admin, port: 80, targetPort: 8080}, {name: ws, port: 27199, targetPort: 7000}]}")
}

func sliceFor(service, endpoints string) manifest {
	m := newManifest("EndpointSlice", service, "addressType: IPv4, ports: [{name: admin, port: 8080}, {name: ws, port: 7000}], endpoints: [%s]", endpoints)
	m.metadata = "labels: {" + serviceNameLabel + ": " + service + "},"
	return m
}

// hops are the Services a and b, which most tests route to.
var hops = []manifest{
	serviceFor("a"), sliceFor("a", "{addresses: [10.0.0.1]}"),
	serviceFor("b"), sliceFor("b", "{addresses: [10.0.0.2]}"),
}

var decoders = map[string]func([]byte) item{
	meshKind: decoding(readMeshIngress), controllerMeshKind: decoding(readMeshIngress),
	"IngressRouteTCP": decoding(readIngressRouteTCP), "Route": decoding(readRoute),
	"Service": decoding(readService), "EndpointSlice": decoding(readEndpointSlice),
	"Ingress": decoding(ingressClasses{"nginx"}.readIngress),
}

func (m manifest) json(age int) []byte {
	data, err := yaml.ToJSON(fmt.Appendf(nil, "---\n{kind: %s, metadata: {namespace: %s, name: %s, creationTimestamp: %q, %s annotations: {%s}}, %s}",
		m.kind, m.namespace, m.name, time.Unix(int64(age), 0).UTC().Format(time.RFC3339), m.metadata, m.annotations, m.body))
	if err != nil {
		panic(err)
	}
	return data
}

// snapshotOf takes the objects oldest first, and adds the hops.
func snapshotOf(manifests ...manifest) *snapshot {
	s := newSnapshot()
	for age, m := range slices.Concat(hops, manifests) {
		decoders[m.kind](m.json(age)).addTo(s)
	}
	return s
}

func describe(routes []config.ClusterRoute) (lines []string) {
	for _, r := range routes {
		line := fmt.Sprint(r.Host, " ", r.Backends)
		if len(r.AllowFrom) > 0 {
			line += fmt.Sprint(" from ", r.AllowFrom)
		}
		if r.ExactAddress {
			line += " exactly"
		}
		if r.SendProxy != 0 {
			line += fmt.Sprint(" proxy ", r.SendProxy)
		}
		lines = append(lines, line)
	}
	return lines
}

type (
	given []manifest
	want  []string
)

// scenario has routes as describe writes them, and events as "name Reason".
type scenario struct {
	given          given
	routes, events want
}

func runScenarios(t *testing.T, scenarios map[string]scenario) {
	t.Helper()
	for name, s := range scenarios {
		t.Run(name, func(t *testing.T) {
			routes, notices := translate(snapshotOf(s.given...))
			if got := describe(routes.sorted("awx")); !slices.Equal(got, s.routes) {
				t.Errorf("routes are %q, want %q", got, s.routes)
			}
			var events []string
			for _, n := range notices {
				events = append(events, n.about.Name+" "+n.reason)
			}
			if slices.Sort(events); !slices.Equal(events, s.events) {
				t.Errorf("events are %q, want %q\n%v", events, s.events, notices)
			}
		})
	}
}
