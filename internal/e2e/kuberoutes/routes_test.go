package kuberoutes

import (
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/kubetest"
)

const (
	mesh         = "AWXMeshIngress"
	alertNoRoute = "unrecognized name"
	alertDenied  = "access denied"
)

func TestRoutes(t *testing.T) {
	cluster := startCluster(t)
	if cluster == nil {
		return
	}
	cluster.InstallCRDs(t)
	// This one runs alone: a gateway for all namespaces would write Events in the others'.
	t.Run("namespaces", func(t *testing.T) { testNamespaces(t, cluster) })
	for name, test := range map[string]func(*testing.T, *kubetest.Cluster){
		"operator objects":     testOperatorObjects,
		"user-managed objects": testUserManagedObjects,
		"moved endpoint":       testMovedEndpoint,
		"deleted object":       testDeletedObject,
		"restrictions":         testRestrictions,
		"events":               testEvents,
		"forbidden kind":       testForbiddenKind,
		"skipped group":        testSkippedGroup,
		"second address":       testSecondAddress,
		"published address":    testPublishedAddress,
		"check":                testCheck,
		"reload and upgrade":   testReloadAndUpgrade,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, cluster)
		})
	}
}

func testOperatorObjects(t *testing.T, cluster *kubetest.Cluster) {
	s := newSite(t, cluster, "operator")
	s.serve("--ingress-class", "nginx")
	for _, name := range []string{"plain", "nginx", "traefik", "legacy", "openshift", "redhat"} {
		s.addHop(name)
	}
	s.apply(
		meshIngress("plain", "ingress_type: none, external_ipaddress: 203.0.113.7, external_hostname: "+hostOf("plain")),
		namedMeshIngress("nginx", "Ingress"), nginxIngress("nginx"),
		namedMeshIngress("traefik", "IngressRouteTCP"), ingressRouteTCP("traefik", "traefik.io"),
		namedMeshIngress("legacy", "ingressroutetcp"), ingressRouteTCP("legacy", "traefik.containo.us"),
		meshIngress("openshift", "ingress_type: Route"), route("openshift"),
		strings.NewReplacer("awx.ansible", "automationcontroller.ansible", "AWX", "AutomationController").Replace(namedMeshIngress("redhat", "none")),
	)
	cluster.ApplyStatus(t, s.namespace, routeStatus("openshift"))

	s.connect("plain", mesh)
	s.echo(s.peer("127.0.0.1").Connect(t)) // No SNI.
	s.connect("nginx", mesh, "Ingress")
	s.connect("traefik", mesh, "IngressRouteTCP")
	s.connect("legacy", mesh, "IngressRouteTCP")
	s.connect("openshift", "Route")
	s.connect("redhat", "AutomationControllerMeshIngress")
	if conflicts := s.gateway.Logs("", "cause", "HostConflict"); len(conflicts) > 0 {
		t.Errorf("generated objects conflict: %v", conflicts)
	}
}

func testUserManagedObjects(t *testing.T, cluster *kubetest.Cluster) {
	s := newSite(t, cluster, "managed")
	for _, name := range []string{"nginx", "traefik", "own", "terminated"} {
		s.addHop(name)
	}
	s.apply(
		meshIngress("nginx", "ingress_type: none"), nginxIngress("nginx"),
		meshIngress("traefik", "ingress_type: none"), ingressRouteTCP("traefik", "traefik.io"),
		ingress("own", "meshgate"), ingress("terminated", "nginx"),
	)
	s.serve("--ingress-class", "nginx")
	s.connect("nginx", "Ingress")
	s.connect("traefik", "IngressRouteTCP")
	s.connect("own", "Ingress")
	s.awaitRefusal(s.peer(hostOf("terminated")), alertNoRoute)
	s.awaitRefusal(s.peer("127.0.0.1"), alertNoRoute)
}

func testMovedEndpoint(t *testing.T, cluster *kubetest.Cluster) {
	s := newSite(t, cluster, "moved")
	s.addHop("bystander")
	old, replacement := s.startPod("hop", podA), s.startPod("hop", podB)
	headless := hopService("hop") + "\n  clusterIP: None"
	s.apply(namedMeshIngress("bystander", "none"), namedMeshIngress("hop", "none"), headless, endpointSlice("hop", old.Addr, true))
	s.gateway = testkit.StartGatewayWith(t, testkit.GatewayOptions{Args: s.flags(), Config: "timeouts: {backend_wait: 2m}"})
	bystander, established := s.connect("bystander", mesh), s.connect("hop", mesh)

	s.apply(endpointSlice("hop", replacement.Addr, false))
	s.awaitBackends(hostOf("hop"))
	s.gateway.WaitLog("", "cause", "NoEndpoints")
	dialed := make(chan error, 1)
	peer := s.peer(hostOf("hop"))
	go func() {
		link, err := peer.Dial()
		if err == nil {
			err = link.Echo(1024)
			link.Close()
		}
		dialed <- err
	}()
	s.awaitRoute(hostOf("hop"), func(r admin.Route) bool { return r.Held == 1 })

	s.apply(endpointSlice("hop", replacement.Addr, true))
	if err := <-dialed; err != nil {
		t.Fatalf("the held peer: %v", err)
	}
	if old.Links() != 1 || replacement.Links() != 1 {
		t.Errorf("the old pod had %d links and the new one %d, want one each", old.Links(), replacement.Links())
	}
	s.echo(bystander)
	s.echo(established)
}

func testDeletedObject(t *testing.T, cluster *kubetest.Cluster) {
	s := newSite(t, cluster, "deleted")
	for _, name := range []string{"deleted", "excluded", "bystander"} {
		s.addHop(name)
		s.apply(namedMeshIngress(name, "none"))
	}
	s.gateway = testkit.StartGatewayWith(t, testkit.GatewayOptions{Args: s.flags(), Config: "timeouts: {drain: 100ms}"})
	bystander := s.connect("bystander", mesh)
	s.connect("deleted", mesh)

	cluster.Delete(t, s.namespace, namedMeshIngress("deleted", "none"))
	s.gateway.WaitClosed("route_removed")
	s.awaitRefusal(s.peer(hostOf("deleted")), alertNoRoute)
	s.apply(annotated(namedMeshIngress("excluded", "none"), `meshgate.io/ignore: "true"`))
	s.awaitRefusal(s.peer(hostOf("excluded")), alertNoRoute)
	s.echo(bystander)
}

func testRestrictions(t *testing.T, cluster *kubetest.Cluster) {
	s := newSite(t, cluster, "restricted")
	s.addHop("hop")
	s.apply(
		meshIngress("hop", "external_ipaddress: 203.0.113.7, external_hostname: "+hostOf("hop")),
		annotated(ingress("hop", "internal"), "nginx.ingress.kubernetes.io/whitelist-source-range: 127.0.0.2"),
	)
	s.serve()
	hosts := []string{hostOf("hop"), "127.0.0.1"}
	for _, host := range hosts {
		if _, err := s.peerFrom("127.0.0.3", host).Dial(); err == nil || !strings.Contains(err.Error(), alertDenied) {
			t.Errorf("a stranger dialled %s and got %v", host, err)
		}
		s.echo(s.peerFrom("127.0.0.2", host).Connect(t))
	}

	guarded := strings.Replace(ingressRouteTCP("hop", "traefik.io"), "services:", "middlewares: [{name: office}]\n      services:", 1)
	s.apply(guarded)
	for _, host := range hosts {
		s.awaitRefusal(s.peerFrom("127.0.0.2", host), alertNoRoute)
	}
	for _, kind := range []string{mesh, "IngressRouteTCP"} {
		if e := s.awaitWarnings(kind, "hop", "UnenforceableRestriction")[0]; !strings.Contains(e.Message, "middlewares") {
			t.Errorf("the Event does not say why: %+v", e)
		}
	}
}

func testEvents(t *testing.T, cluster *kubetest.Cluster) {
	s := newSite(t, cluster, "events")
	s.addHop("first")
	s.addHop("second")
	s.apply(
		namedMeshIngress("first", "none"), meshIngress("second", "external_hostname: "+hostOf("first")),
		meshIngress("invalid", "external_hostname: Not A_Host."), meshIngress("hostless", ""), namedMeshIngress("alias", "none"),
		"\n---\n{apiVersion: v1, kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: localhost}}",
	)
	s.serve()
	s.connect("first", mesh)
	if e := s.awaitEvents("Normal", mesh, "first", "Accepted")[0]; !strings.Contains(e.Message, hostOf("first")) {
		t.Errorf("the Event does not name the host: %+v", e)
	}
	reasons := map[string]string{"second": "HostConflict", "invalid": "InvalidHost", "hostless": "NoHost", "alias": "BackendRefused"}
	for name, reason := range reasons {
		s.awaitWarnings(mesh, name, reason)
	}

	// A new replica has been through the old notices once it writes a later one.
	s.gateway.Kill()
	s.serve()
	s.apply(meshIngress("written-last", ""))
	s.awaitWarnings(mesh, "written-last", "NoHost")
	s.gateway.WaitLog("", "object", mesh+" events/written-last") // The log is written in the background.
	for name, reason := range reasons {
		if events := s.awaitWarnings(mesh, name, reason); len(events) != 1 || events[0].InvolvedObject.UID == "" {
			t.Errorf("want one Event that kubectl describe finds, got %+v", events)
		}
		if lines := s.gateway.Logs("", "object", mesh+" events/"+name); len(lines) != 1 {
			t.Errorf("want one log line for %s, got %v", name, lines)
		}
	}
}

func testCheck(t *testing.T, cluster *kubetest.Cluster) {
	s := newSite(t, cluster, "check")
	hop := s.addHop("hop")
	s.apply(namedMeshIngress("hop", "none"), meshIngress("hostless", ""), strings.Replace(ingress("classless", "none"), "ingressClassName: none", "", 1))
	result := testkit.Run(t, append([]string{"check"}, s.flags()...)...)
	for _, want := range []string{hostOf("hop"), hop.Addr, mesh + " check/hop"} {
		if result.Code != 0 || !strings.Contains(result.Stdout, want) {
			t.Errorf("want %q in the output: %v", want, result)
		}
	}
	if !strings.Contains(result.Stdout+result.Stderr, "check/hostless") {
		t.Errorf("want a warning: %v", result)
	}
	if !strings.Contains(result.Stderr, "Ingress check/classless: Leads to a hop, but is left out because it has no class") {
		t.Errorf("want the Ingress that is left out: %v", result)
	}
	var events struct{ Items []event }
	// The API server writes Events of its own now and then.
	if cluster.Get(t, "/api/v1/namespaces/check/events?fieldSelector=source=meshgate", &events); len(events.Items) > 0 {
		t.Errorf("check wrote Events: %+v", events.Items)
	}
}
