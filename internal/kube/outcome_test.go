package kube

import (
	"slices"
	"strings"
	"testing"
)

func TestLeftOutObjectsAreNamedWithTheFix(t *testing.T) {
	base := ingressFor("i", "a.test", "a")
	classless, nginx := base.with("ingressClassName: meshgate,", ""), base.with("meshgate", "nginx")
	web := newManifest("Service", "web", "spec: {ports: [{port: 80}]}")
	excludedMesh := meshWith("a", "").annotated(ignoreAnnotation, "all")
	for name, c := range map[string]struct {
		given given
		says  string
	}{
		"no class":          {given{classless}, "no class: set spec.ingressClassName to meshgate"},
		"a named port":      {given{classless.with("number: 27199", "name: ws")}, "no class"},
		"no Service yet":    {given{classless.with("name: a", "name: later")}, "no class"},
		"older annotation":  {given{nginx.annotated("ingress.kubernetes.io/ssl-passthrough", "true")}, "ingress.kubernetes.io/ssl-passthrough is not read: annotate it with " + passthroughAnnotation},
		"no passthrough":    {given{nginx}, "does not ask for passthrough"},
		"another class":     {given{base.with("meshgate", "other").annotated(passthroughAnnotation, "true")}, `"other" is not served: name that class in --ingress-class`},
		"entry point":       {given{traefikFor("t", matchA, "a").with("websecure", "mesh")}, "add websecure to spec.entryPoints"},
		"Traefik ends TLS":  {given{traefikFor("t", matchA, "a").with("true", "false")}, "spec.tls.passthrough"},
		"an edge Route":     {given{routeFor("r", "a.test", "a").with("passthrough", "edge")}, "spec.tls.termination"},
		"excluded":          {given{base.annotated(ignoreAnnotation, "true")}, "remove the annotation " + ignoreAnnotation},
		"its owner is":      {given{excludedMesh, base.ownedBy("a")}, "its mesh ingress is excluded"},
		"a second name":     {given{meshFor("a", "c.test"), classless}, "no class"},
		"served":            {given{base}, ""},
		"served by another": {given{meshFor("a", "a.test"), classless}, ""},
		"not for a hop":     {given{web, classless.with("name: a", "name: web").with("27199", "80")}, ""},
	} {
		s := snapshotOf(c.given...)
		routes, _ := translate(s)
		notices := leftOut(s, routes)
		if c.says == "" && len(notices) > 0 || c.says != "" && (len(notices) != 1 || !strings.Contains(notices[0].message, c.says)) {
			t.Errorf("%s: got %v, want %q", name, notices, c.says)
		}
	}
}

func TestOnlyServedObjectsAreAccepted(t *testing.T) {
	routes, _ := translate(snapshotOf(
		meshWith("a", "external_hostname: a.test, external_ipaddress: 203.0.113.7"), routeFor("r", "a.test", "a"),
		meshFor("b", "b.test").annotated(nginxAllow, "10.0.0.0/8"), routeFor("loser", "a.test", "b"), meshFor("unbuilt", "c.test")))
	var got []string
	for _, n := range accepted(routes) {
		got = append(got, n.about.Name+": "+n.message)
	}
	if want := []string{
		"a: Routing 203.0.113.7 to Service a; a.test to Service a",
		"r: Routing a.test to Service a",
		"b: Routing b.test to Service b, for the sources on its allow list",
	}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
