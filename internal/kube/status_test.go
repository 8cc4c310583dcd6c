package kube

import (
	"fmt"
	"slices"
	"testing"
)

func TestStatusChanges(t *testing.T) {
	ingress := func(name, class, shows string) manifest {
		return ingressFor(name, name+".test", "a").with("meshgate", class).annotated(passthroughAnnotation, "true").
			with("spec:", "status: {loadBalancer: {ingress: ["+shows+"]}}, spec:")
	}
	const former, ours, theirs = "{ip: 203.0.113.1}", "{ip: 203.0.113.2}", "{hostname: nginx.test}"
	s := snapshotOf(
		ingress("new", "meshgate", ""), ingress("moved", "meshgate", theirs), ingress("done", "meshgate", ours),
		ingress("skipped", "meshgate", ours).annotated(nginxAllow, ""),
		ingress("adopted", "nginx", ""), ingress("outdated", "nginx", former), ingress("shared", "nginx", theirs),
		ingress("foreign", "other", ""), meshFor("a", "a.test"),
	)
	routes, _ := translate(s)
	var p publisher
	p.changes([]address{{IP: "203.0.113.1"}}, nil, nil)

	var got []string
	for _, job := range p.changes([]address{{IP: "203.0.113.2"}}, s.objects, routes) {
		change := job.(*statusChange)
		got = append(got, fmt.Sprint(change.ingress.Name, change.addresses))
	}
	want := []string{"new[{203.0.113.2 }]", "moved[{203.0.113.2 }]", "skipped[]", "adopted[{203.0.113.2 }]", "outdated[{203.0.113.2 }]"}
	if !slices.Equal(got, want) {
		t.Errorf("the changes are %q, want %q", got, want)
	}
}

func TestPublishedAddresses(t *testing.T) {
	for body, want := range map[string][]address{
		"spec: {type: LoadBalancer, clusterIP: 10.96.0.9}, status: {loadBalancer: {ingress: [{hostname: lb.test}]}}": {{Hostname: "lb.test"}},

		"spec: {type: LoadBalancer, clusterIP: 10.96.0.9}":                         nil,
		"spec: {type: NodePort, clusterIP: 10.96.0.9, externalIPs: [203.0.113.1]}": {{IP: "203.0.113.1"}},
		"spec: {clusterIP: 10.96.0.9}":                                             {{IP: "10.96.0.9"}},
		"spec: {clusterIP: None}":                                                  nil,
	} {
		got := snapshotOf(newManifest("Service", "lb", "%s", body)).services[objectName{"awx", "lb"}].addresses
		if !slices.Equal(got, want) {
			t.Errorf("%s has %v, want %v", body, got, want)
		}
	}
}
