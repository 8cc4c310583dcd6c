package kube

import (
	"strings"
	"testing"
)

const (
	toA = "a.test [10.0.0.1:7000]"
	toB = "b.test [10.0.0.2:7000]"
	// matchA is the Traefik rule for a.test.
	matchA = "HostSNI(`a.test`)"
)

func TestMeshIngress(t *testing.T) {
	runScenarios(t, map[string]scenario{
		"name and address": {
			given:  given{meshWith("a", "external_hostname: A.Test., external_ipaddress: '2001:DB8::7'")},
			routes: want{"2001:db8::7 [10.0.0.1:7000]", toA},
		},
		"the address twice": {
			given:  given{meshWith("a", "external_hostname: 203.0.113.7, external_ipaddress: 203.0.113.7")},
			routes: want{"203.0.113.7 [10.0.0.1:7000]"},
		},
		"no spec":           {given: given{newManifest(meshKind, "a", "")}, events: want{"a NoHost"}},
		"host in the Route": {given: given{meshWith("a", ""), routeFor("r", "a.test", "a")}, routes: want{toA}},
		"never a wildcard":  {given: given{meshFor("a", "*"), meshFor("b", "*.test")}, events: want{"a InvalidHost", "b InvalidHost"}},
		"a bad name spares the address": {
			given:  given{meshWith("a", "external_hostname: Not A_Host., external_ipaddress: 203.0.113.7")},
			routes: want{"203.0.113.7 [10.0.0.1:7000]"}, events: want{"a InvalidHost"},
		},
		"a name is no address": {given: given{meshWith("a", "external_ipaddress: a.test")}, events: want{"a InvalidHost", "a NoHost"}},
		"an address alone fails in the operator": {
			given:  given{meshWith("a", "external_ipaddress: 203.0.113.7")},
			routes: want{"203.0.113.7 [10.0.0.1:7000]"}, events: want{"a NoHost"},
		},
		"unless a Route gives the name": {
			given:  given{meshWith("a", "external_ipaddress: 203.0.113.7"), routeFor("r", "a.test", "a")},
			routes: want{"203.0.113.7 [10.0.0.1:7000]", toA},
		},
		"a malformed one harms no other": {
			given:  given{meshWith("a", "external_hostname: [1]"), meshFor("b", "b.test")},
			routes: want{toB}, events: want{"a NoHost", "a UnenforceableRestriction"},
		},
	})
}

func TestRedHatsMeshIngress(t *testing.T) {
	mesh, generated := meshWith("a", ""), routeFor("r", "a.test", "a")
	mesh.kind, generated.metadata = controllerMeshKind, "ownerReferences: [{kind: "+controllerMeshKind+", name: a}],"
	runScenarios(t, map[string]scenario{
		"its own host":      {given: given{mesh.with("{", "{external_hostname: a.test")}, routes: want{toA}},
		"host in the Route": {given: given{mesh, generated}, routes: want{toA}},
		"its restriction binds the Route": {
			given:  given{mesh.annotated(nginxAllow, "10.1.0.0/16"), generated},
			routes: want{toA + " from [10.1.0.0/16]"},
		},
		"excluded with its Route": {given: given{mesh.annotated(ignoreAnnotation, "true"), generated}},
	})
}

func TestIngress(t *testing.T) {
	base := ingressFor("i", "a.test", "a")
	nginx := base.with("meshgate", "nginx")
	classless := base.with("ingressClassName: meshgate,", "")
	backendB := "{service: {name: b, port: {name: ws}}}"
	runScenarios(t, map[string]scenario{
		"our class":                {given: given{base}, routes: want{toA}},
		"class by annotation":      {given: given{classless.annotated(classAnnotation, "meshgate")}, routes: want{toA}},
		"no class":                 {given: given{classless.annotated(passthroughAnnotation, "true")}},
		"named class, passthrough": {given: given{nginx.annotated(passthroughAnnotation, "true")}, routes: want{toA}},
		"named class, terminated":  {given: given{nginx, nginx.annotated(passthroughAnnotation, "false")}},
		"unnamed class":            {given: given{base.with("meshgate", "other").annotated(passthroughAnnotation, "true")}},
		"named port":               {given: given{base.with("number: 27199", "name: ws")}, routes: want{toA}},
		"wildcard":                 {given: given{ingressFor("i", "*.a.test", "a")}, routes: want{"*." + toA}},
		"no host":                  {given: given{ingressFor("i", "", "a")}, events: want{"i NoHost"}},
		"not the root path":        {given: given{base.with("path: /", "path: /api")}, events: want{"i Unsupported"}},
		"resource backend":         {given: given{base.with("service:", "resource:")}, events: want{"i BackendRefused"}},
		"a second path": {
			given:  given{base.with("paths: [", "paths: [{path: /b, backend: "+backendB+"},")},
			routes: want{toA}, events: want{"i Unsupported"},
		},
		"default backend alone": {
			given:  given{newManifest("Ingress", "i", "spec: {ingressClassName: meshgate, defaultBackend: %s}", backendB)},
			events: want{"i NoHost"},
		},
		"default backend for a bare host": {
			given:  given{base.with("rules: [", "defaultBackend: "+backendB+", rules: [{host: b.test},")},
			routes: want{toA, toB},
		},
	})
}

func TestIngressRouteTCP(t *testing.T) {
	base := traefikFor("t", matchA, "a")
	both := want{toA, "c.test [10.0.0.1:7000]"}
	runScenarios(t, map[string]scenario{
		"websecure":         {given: given{base}, routes: want{toA}},
		"no entry point":    {given: given{base.with("[websecure]", "[]")}, routes: want{toA}},
		"other entry point": {given: given{base.with("websecure", "internal")}},
		"terminated":        {given: given{base.with("true", "false")}},
		"names in one call": {given: given{traefikFor("t", "HostSNI(`a.test`, `C.test`)", "a")}, routes: both},
		"names with or":     {given: given{traefikFor("t", "(hostsni(\"a.test\") ||\n HostSNI(`c.test`))\n", "a")}, routes: both},
		"catch-all":         {given: given{traefikFor("t", "HostSNI(`*`)", "a")}, events: want{"t NoHost"}},
		"no match":          {given: given{traefikFor("t", "", "a")}, events: want{"t NoHost"}},
		"an address":        {given: given{traefikFor("t", "HostSNI(`203.0.113.7`)", "a")}, events: want{"t InvalidHost"}},
		"named port":        {given: given{base.with("27199", "ws")}, routes: want{toA}},
		"own namespace":     {given: given{base.with("port:", "namespace: awx, port:")}, routes: want{toA}},
		"other namespace":   {given: given{base.in("tenant").with("port:", "namespace: awx, port:")}, events: want{"t BackendRefused"}},
		"backend TLS":       {given: given{base.with("port:", "tls: true, port:")}, events: want{"t Unsupported"}},
		"PROXY protocol":    {given: given{base.with("port:", "proxyProtocol: {}, port:")}, routes: want{toA + " proxy 2"}},
		"weight zero":       {given: given{base.with("services: [", "services: [{name: b, port: ws, weight: 0},")}, routes: want{toA}},
		"two Services": {
			given:  given{base.with("services: [", "services: [{name: b, port: ws},")},
			routes: want{"a.test [10.0.0.2:7000 10.0.0.1:7000]"},
		},
	})
}

func TestOnlyHostSNIIsUnderstood(t *testing.T) {
	for _, match := range []string{
		matchA + " && ClientIP(`10.0.0.0/8`)", matchA + " || ALPN(`h2`)", matchA + " && " + matchA, "!" + matchA,
		"HostSNIRegexp(`.*`)", "HostSNI()", "HostSNI(a)", "HostSNI('a')", "HostSNI(`a`", matchA + "\n&& ClientIP(`10.0.0.1`)",
		strings.Repeat("(", maxMatchLength) + matchA + strings.Repeat(")", maxMatchLength),
	} {
		if names, ok := parseMatch(match); ok {
			t.Errorf("%.80q was read as %q", match, names)
		}
	}
}

func TestOpenShiftRoute(t *testing.T) {
	base, hostless := routeFor("r", "a.test", "a"), routeFor("r", "", "a")
	runScenarios(t, map[string]scenario{
		"named port":     {given: given{base}, routes: want{toA}},
		"the pods' port": {given: given{base.with("Port: ws", "Port: 7000")}, routes: want{toA}},
		"Service's port": {given: given{base.with("Port: ws", "Port: 27199")}, routes: want{toA}},
		"no port":        {given: given{base.with("targetPort: ws", "")}, routes: want{toA}},
		"edge":           {given: given{base.with("passthrough", "edge")}},
		"no host":        {given: given{hostless}, events: want{"r NoHost"}},
		"not a Service":  {given: given{base.with("kind: Service", "kind: Other")}, events: want{"r BackendRefused"}},
		"a number for a port that the Service names": {
			given:  given{serviceFor("a").with("7000", "receptor"), base.with("Port: ws", "Port: 7000")},
			routes: want{toA},
		},
		"host in the status": {
			given: given{hostless.with("spec:",
				"status: {ingress: [{host: no.test, conditions: [{type: Admitted, status: 'False'}]}, {host: a.test}]}, spec:")},
			routes: want{toA},
		},
		"alternate backend": {
			given:  given{base.with("to: {", "alternateBackends: [{name: b}], to: {weight: 0, ")},
			routes: want{"a.test [10.0.0.2:7000]"},
		},
	})
}

func TestBackends(t *testing.T) {
	mesh := meshFor("c", "c.test")
	runScenarios(t, map[string]scenario{
		"ready ones, in one order": {
			given: given{
				mesh, serviceFor("c"),
				sliceFor("c", "{addresses: ['fd00::1']}").with("IPv4", "IPv6"),
				sliceFor("c", "{addresses: [10.0.0.10], conditions: {ready: true}}, {addresses: [10.0.0.3], conditions: {ready: false}}"),
				sliceFor("c", "{addresses: [10.0.0.9]}, {addresses: [10.0.0.10]}, {addresses: [10.0.0.4], conditions: {terminating: true}}"),
			},
			routes: want{"c.test [10.0.0.9:7000 10.0.0.10:7000 [fd00::1]:7000]"},
		},
		"no endpoints": {given: given{mesh, serviceFor("c")}, routes: want{"c.test []"}, events: want{"c NoEndpoints"}},
		"no Service":   {given: given{mesh, serviceFor("c").in("other")}, routes: want{"c.test []"}, events: want{"c ServiceNotFound"}},
		"no TCP port": {
			given:  given{mesh, serviceFor("c").with("name: ws", "protocol: UDP, name: ws")},
			routes: want{"c.test []"}, events: want{"c PortNotFound"},
		},
		"a slice of names": {
			given:  given{mesh, serviceFor("c"), sliceFor("c", "{addresses: [10.0.0.3]}").with("IPv4", "FQDN")},
			routes: want{"c.test []"}, events: want{"c NoEndpoints"},
		},
		"ExternalName": {
			given:  given{mesh, serviceFor("c").with("ports", "type: ExternalName, ports"), sliceFor("c", "{addresses: [10.0.0.3]}")},
			events: want{"c BackendRefused"},
		},
	})
}

func TestASidecarComesBeforeItsHop(t *testing.T) {
	sidecar := newManifest("Service", "s", "spec: {ports: [{name: tls, port: 443}]}").annotated(sidecarAnnotation, "a")
	pod, mesh := sliceFor("s", "{addresses: [10.0.0.1]}").with("name: ws, port: 7000", "name: tls, port: 8443"), meshFor("a", "a.test")
	runScenarios(t, map[string]scenario{
		"ready": {given: given{mesh, meshFor("b", "b.test"), sidecar, pod}, routes: want{"a.test [10.0.0.1:8443 10.0.0.1:7000]", toB}},
		"the hop's restrictions hold": {
			given:  given{mesh.annotated(nginxAllow, "10.1.0.0/16"), sidecar, pod},
			routes: want{"a.test [10.0.0.1:8443 10.0.0.1:7000] from [10.1.0.0/16]"},
		},
		"a restriction on the sidecar's Service binds the hop": {
			given:  given{mesh, sidecar, ingressFor("i", "i.test", "s").with("meshgate", "other").annotated(nginxAllow, "10.1.0.0/16")},
			routes: want{toA + " from [10.1.0.0/16]"},
		},
		"the hop's restrictions bind a route to the sidecar's Service": {
			given:  given{mesh.annotated(nginxAllow, "10.1.0.0/16").annotated(ignoreAnnotation, "true"), sidecar, pod, ingressFor("i", "a.test", "s").with("27199", "443")},
			routes: want{"a.test [10.0.0.1:8443] from [10.1.0.0/16]"},
		},
		"not added yet":        {given: given{mesh, sidecar}, routes: want{toA}},
		"in another namespace": {given: given{mesh, sidecar.in("other"), pod.in("other")}, routes: want{toA}},
		"for another port":     {given: given{ingressFor("i", "a.test", "a").with("27199", "80"), sidecar, pod}, routes: want{"a.test [10.0.0.1:8080]"}},
	})
}
