// Package kuberoutes tests the real binary against a real API server, with the
// permissions that the Helm chart grants and no others.
package kuberoutes

import (
	"encoding/json"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/kubetest"
	"github.com/meshgate/meshgate/internal/testkit/process"
	"github.com/meshgate/meshgate/proxy"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// EndpointSlices refuse loopback addresses, so hops listen on these, which
// exist only in the test's own network namespace.
const podA, podB = "192.0.2.10", "192.0.2.11"

// startCluster returns nil in the test process that is outside the namespace.
func startCluster(t *testing.T) *kubetest.Cluster {
	t.Helper()
	t.Parallel()
	for _, program := range []string{"etcd", "kube-apiserver", "helm"} {
		testkit.Program(t, program)
	}
	if !testkit.InNamespace(t) {
		return nil
	}
	for _, pod := range []string{podA, podB} {
		testkit.OwnNamespace(t).Run("ip", "address", "add", pod+"/32", "dev", "lo")
	}
	return kubetest.Start(t)
}

// site is a Kubernetes namespace that has the chart's RBAC.
type site struct {
	t          testing.TB
	cluster    *kubetest.Cluster
	namespace  string
	kubeconfig string
	ca         *testkit.CA
	gateway    *testkit.Gateway
}

func newSite(t testing.TB, cluster *kubetest.Cluster, namespace string, values ...string) *site {
	t.Helper()
	s := &site{t: t, cluster: cluster, namespace: namespace, ca: testkit.NewCA(t, "mesh")}
	cluster.CreateNamespace(t, namespace)
	s.apply(s.chartRBAC(values...))
	s.kubeconfig = cluster.ServiceAccountKubeconfig(t, namespace, "meshgate")
	if len(values) == 0 { // Other values may put the roles elsewhere.
		s.awaitAccessToRoutes(true)
	}
	return s
}

// awaitAccessToRoutes waits for the Role to reach the authorizer. A gateway that
// started sooner would be ready with no routes, or with some that it must not see.
func (s *site) awaitAccessToRoutes(granted bool) {
	s.t.Helper()
	testkit.Eventually(s.t, "the Role to take effect", func() bool {
		return s.cluster.MayList(s.t, s.namespace, "meshgate", "route.openshift.io", "routes") == granted
	})
}

func (s *site) chartRBAC(values ...string) string {
	s.t.Helper()
	argv := []string{
		testkit.Program(s.t, "helm"), "template", "meshgate", filepath.Join(testkit.Root(s.t), "deploy", "helm", "meshgate"),
		"--namespace", s.namespace, "--show-only", "templates/serviceaccount.yaml", "--show-only", "templates/rbac.yaml",
	}
	for _, value := range values {
		argv = append(argv, "--set", value)
	}
	result := testkit.RunCommand(s.t, process.Command(argv, nil))
	if result.Code != 0 {
		s.t.Fatalf("helm template: %v", result)
	}
	return result.Stdout
}

func (s *site) flags(more ...string) []string {
	return append([]string{"--kubernetes", "--kubeconfig", s.kubeconfig}, more...)
}

func (s *site) serve(flags ...string) {
	s.t.Helper()
	s.gateway = testkit.StartGateway(s.t, s.flags(flags...)...)
}

func (s *site) apply(manifests ...string) {
	s.t.Helper()
	s.cluster.Apply(s.t, s.namespace, strings.Join(manifests, ""))
}

// startPod starts a hop that no other name's peer would accept.
func (s *site) startPod(name, ip string) *testkit.Hop {
	s.t.Helper()
	return testkit.StartHop(s.t, testkit.HopOptions{Address: ip + ":0", Cert: s.ca.Node(name, hostOf(name), "127.0.0.1")})
}

// addHop starts a hop and gives it a Service and an endpoint.
func (s *site) addHop(name string) *testkit.Hop {
	s.t.Helper()
	hop := s.startPod(name, podA)
	s.apply(hopService(name), endpointSlice(name, hop.Addr, true))
	return hop
}

func (s *site) peer(host string) testkit.Peer {
	return testkit.Peer{Address: s.gateway.Addr(), Host: host, Cert: s.ca.Node("exec")}
}

func (s *site) peerFrom(source, host string) testkit.Peer {
	peer := s.peer(host)
	peer.DialContext = (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}).DialContext
	return peer
}

// connect waits until a route comes from exactly these objects, and uses it.
func (s *site) connect(name string, kinds ...string) *testkit.Link {
	s.t.Helper()
	s.awaitRoute(hostOf(name), func(r admin.Route) bool {
		return strings.Count(r.Source, "/") == len(kinds) &&
			!slices.ContainsFunc(kinds, func(kind string) bool { return !strings.Contains(r.Source, kind+" "+s.namespace+"/"+name) })
	})
	link := s.peer(hostOf(name)).Connect(s.t)
	s.echo(link)
	return link
}

func (s *site) echo(link *testkit.Link) {
	s.t.Helper()
	if err := link.Echo(64 << 10); err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) routes() []admin.Route {
	s.t.Helper()
	var status admin.Status
	result := s.gateway.Control("status", "--json")
	if err := json.Unmarshal([]byte(result.Stdout), &status); err != nil {
		s.t.Fatalf("%v: %v", err, result)
	}
	return status.Routes
}

func (s *site) awaitRoute(host string, matches func(admin.Route) bool) {
	s.t.Helper()
	testkit.Eventually(s.t, "the route for "+host, func() bool {
		return slices.ContainsFunc(s.routes(), func(r admin.Route) bool { return r.Host == host && matches(r) })
	})
}

func (s *site) awaitBackends(host string, want ...string) {
	s.t.Helper()
	s.awaitRoute(host, func(r admin.Route) bool {
		return slices.EqualFunc(r.Backends, want, func(b proxy.BackendStats, address string) bool { return b.Address == address })
	})
}

// awaitRefusal waits until a peer gets this TLS alert.
func (s *site) awaitRefusal(peer testkit.Peer, alert string) {
	s.t.Helper()
	testkit.Eventually(s.t, peer.Host+" to be refused with "+alert, func() bool {
		link, err := peer.Dial()
		if err == nil {
			link.Close()
		}
		return err != nil && strings.Contains(err.Error(), alert)
	})
}

type event struct {
	Type, Reason, Message string
	InvolvedObject        struct{ Kind, Name, UID string }
}

func (s *site) awaitWarnings(kind, name, reason string) []event {
	s.t.Helper()
	return s.awaitEvents("Warning", kind, name, reason)
}

// awaitEvents returns an object's Events of one reason, once there is one.
func (s *site) awaitEvents(eventType, kind, name, reason string) []event {
	s.t.Helper()
	var list struct{ Items []event }
	testkit.Eventually(s.t, "a "+reason+" Event on "+kind+" "+name, func() bool {
		s.cluster.Get(s.t, "/api/v1/namespaces/"+s.namespace+"/events?fieldSelector=source=meshgate,type="+eventType+",reason="+reason+
			",involvedObject.kind="+kind+",involvedObject.name="+name, &list)
		return len(list.Items) > 0
	})
	return list.Items
}
