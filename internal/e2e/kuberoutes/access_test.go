package kuberoutes

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/kubetest"
)

// kindLogs returns the messages about a kind that contain a phrase.
func (s *site) kindLogs(kind, phrase string) []testkit.LogLine {
	return slices.DeleteFunc(s.gateway.Logs("", "kind", kind), func(line testkit.LogLine) bool {
		return !strings.Contains(line.Text("msg"), phrase)
	})
}

// forbidRoutes takes OpenShift's kind out of the Role, and returns the whole Role.
func (s *site) forbidRoutes() (rbac string) {
	rbac = s.chartRBAC()
	s.apply(strings.Replace(rbac, "route.openshift.io", "none.test", 1))
	s.awaitAccessToRoutes(false)
	return rbac
}

func testForbiddenKind(t *testing.T, cluster *kubetest.Cluster) {
	s := newSite(t, cluster, "forbidden")
	rbac := s.forbidRoutes()
	s.addHop("hop")
	s.apply(namedMeshIngress("hop", "none"), annotated(route("hop"), "haproxy.router.openshift.io/ip_allowlist: 127.0.0.2"))
	s.gateway = testkit.StartGatewayWith(t, testkit.GatewayOptions{Args: s.flags(), NoWait: true, Config: "timeouts: {backend_wait: 0s}"})
	testkit.Eventually(t, "the warning", func() bool { return len(s.kindLogs("routes.route.openshift.io", "forbidden")) > 0 })
	if link, err := s.peerFrom("127.0.0.3", hostOf("hop")).Dial(); err == nil {
		link.Close()
		t.Fatal("a stranger reached the hop")
	}
	const wayOut = "--skip-api-group route.openshift.io"
	if code, body := s.gateway.Get("/readyz"); code != http.StatusServiceUnavailable || !strings.Contains(body, wayOut) {
		t.Errorf("/readyz: %d %s", code, body)
	}
	if result := testkit.Run(t, append([]string{"check"}, s.flags()...)...); result.Code != 1 || !strings.Contains(result.Stderr, wayOut) {
		t.Errorf("check: %v", result)
	}
	testkit.WantText(t, s.gateway.Control("status").Stdout, "routes.route.openshift.io", wayOut)

	s.apply(rbac)
	s.gateway.WaitReady()
	s.awaitRefusal(s.peerFrom("127.0.0.3", hostOf("hop")), alertDenied)
	s.echo(s.peerFrom("127.0.0.2", hostOf("hop")).Connect(t))
}

func testSkippedGroup(t *testing.T, cluster *kubetest.Cluster) {
	s := newSite(t, cluster, "skipped")
	rbac := s.forbidRoutes()
	s.addHop("hop")
	s.addHop("openshift")
	s.apply(route("openshift"))
	cluster.ApplyStatus(t, s.namespace, routeStatus("openshift"))
	s.serve("--skip-api-group", "route.openshift.io")
	s.apply(namedMeshIngress("hop", "none"))
	s.connect("hop", mesh)
	s.awaitRefusal(s.peer(hostOf("openshift")), alertNoRoute)

	s.apply(rbac)
	s.connect("openshift", "Route")
	if lines := s.kindLogs("routes.route.openshift.io", "forbidden"); len(lines) != 1 ||
		!strings.EqualFold(lines[0].Text("level"), "warn") || !strings.Contains(lines[0].Text("msg"), "restrictions go unseen") {
		t.Errorf("want one warning that says what the forbidden kind hides, got %v", lines)
	}
}

func testSecondAddress(t *testing.T, cluster *kubetest.Cluster) {
	s := newSite(t, cluster, "addresses")
	first, second := s.addHop("first"), s.addHop("second")
	s.apply(meshIngress("first", "external_ipaddress: 203.0.113.7, external_hostname: "+hostOf("first")))
	s.serve()
	s.apply(meshIngress("second", "external_ipaddress: 203.0.113.8, external_hostname: "+hostOf("second")))
	s.awaitBackends("203.0.113.8", second.Addr)
	s.echo(s.peer("127.0.0.1").Connect(t)) // No SNI, and an address that no route has.
	if first.Links() != 1 {
		t.Errorf("the older hop has had %d links", first.Links())
	}
	testkit.WantText(t, s.awaitWarnings(mesh, "second", "AddressConflict")[0].Message, "203.0.113.8", "addresses/first")

	// An address from a flag or the file comes before any of the cluster's.
	own := s.startPod("own", podB)
	s.serve("--route", "203.0.113.9="+own.Addr)
	s.echo(s.peer("127.0.0.1").Connect(t))
	if own.Links() != 1 {
		t.Errorf("the flag's hop has had %d links", own.Links())
	}
}

func testPublishedAddress(t *testing.T, cluster *kubetest.Cluster) {
	s := newSite(t, cluster, "published")
	const service = "{apiVersion: v1, kind: Service, metadata: {name: meshgate}, "
	s.apply(service + "spec: {type: LoadBalancer, ports: [{port: 443}]}}")
	s.apply(ingress("own", "meshgate"), ingress("foreign", "other"))
	s.serve("--publish-service", "published/meshgate")
	shown := func(name string) (ips []string) {
		var object struct {
			Status struct {
				LoadBalancer struct{ Ingress []struct{ IP string } }
			}
		}
		cluster.Get(t, "/apis/networking.k8s.io/v1/namespaces/published/ingresses/"+name, &object)
		for _, address := range object.Status.LoadBalancer.Ingress {
			ips = append(ips, address.IP)
		}
		return ips
	}
	for _, ip := range []string{"203.0.113.1", "203.0.113.2"} {
		cluster.ApplyStatus(t, s.namespace, service+"status: {loadBalancer: {ingress: [{ip: "+ip+"}]}}}")
		testkit.Eventually(t, "the Ingress to show "+ip, func() bool { return slices.Equal(shown("own"), []string{ip}) })
	}
	if ips := shown("foreign"); len(ips) > 0 {
		t.Errorf("another controller's Ingress shows %v", ips)
	}
	s.apply(annotated(ingress("own", "meshgate"), `meshgate.io/ignore: "true"`))
	testkit.Eventually(t, "the address to be withdrawn", func() bool { return len(shown("own")) == 0 })
}

func testNamespaces(t *testing.T, cluster *kubetest.Cluster) {
	var tenants []*site
	ca := testkit.NewCA(t, "mesh")
	for _, name := range []string{"east", "west"} {
		tenant := &site{t: t, cluster: cluster, namespace: name, ca: ca}
		cluster.CreateNamespace(t, name)
		tenant.addHop(name)
		tenant.apply(namedMeshIngress(name, "none"))
		tenants = append(tenants, tenant)
	}
	reachAll := func(s *site) {
		for _, tenant := range tenants {
			tenant.gateway = s.gateway
			tenant.connect(tenant.namespace, mesh)
		}
	}

	// The gateway's own Service is outside the namespaces that it watches.
	listed := newSite(t, cluster, "listed", "kubernetes.namespaces={east,west}")
	listed.apply(hopService("meshgate"))
	listed.serve("--namespace", "east", "--namespace", "west", "--publish-service", "listed/meshgate")
	reachAll(listed)
	listed.gateway.WaitLog("kubernetes kind is being watched", "kind", "services", "namespace", "listed")

	all := newSite(t, cluster, "all", "kubernetes.allNamespaces=true")
	all.serve("--all-namespaces")
	reachAll(all)
}
