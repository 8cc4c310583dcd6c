package kuberoutes

import (
	"crypto/tls"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/kubetest"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestLateCRDsAndAPIServerRestart(t *testing.T) {
	cluster := startCluster(t)
	if cluster == nil {
		return
	}
	s := newSite(t, cluster, "awx")
	first := s.addHop("hop")
	s.serve() // It is ready with none of the CRDs.

	cluster.InstallCRDs(t, kubetest.MeshIngressCRD)
	s.apply(namedMeshIngress("hop", "none"))
	link := s.connect("hop", mesh)

	cluster.StopAPIServer()
	testkit.Eventually(t, "the outage to be noticed", func() bool { return len(s.kindLogs("services", "unavailable")) > 0 })
	s.echo(link)
	s.connect("hop", mesh)
	if status, body := s.gateway.Get("/readyz"); status != http.StatusOK {
		t.Errorf("/readyz during the outage: %d %s", status, body)
	}
	if result := testkit.Run(t, append([]string{"check"}, s.flags()...)...); result.Code != 1 {
		t.Errorf("check during the outage: %v", result)
	}

	late := *s
	late.gateway = testkit.StartGatewayWith(t, testkit.GatewayOptions{Args: s.flags(), NoWait: true, Config: "timeouts: {backend_wait: 5m}"})
	testkit.Eventually(t, "the new replica to try the API server", func() bool { return len(late.kindLogs("services", "unavailable")) > 0 })
	if status, _ := late.gateway.Get("/readyz"); status == http.StatusOK {
		t.Error("a replica that has never read the cluster is ready")
	}

	// It must hold a peer until it knows its routes. A refusal would make the peer back off.
	early, err := net.Dial("tcp", late.gateway.Addr())
	must.Succeed(t, err)
	held, greeted := tls.Client(early, s.ca.Node("early").ClientConfig(hostOf("hop"))), make(chan error, 1)
	defer held.Close()
	go func() { greeted <- held.HandshakeContext(t.Context()) }()
	testkit.Eventually(t, "the peer to be held", func() bool {
		return strings.Contains(late.gateway.Control("status", "--state", "held", "--json").Stdout, hostOf("hop"))
	})

	cluster.StartAPIServer(t)
	must.Succeed(t, <-greeted)
	moved := s.startPod("hop", podB)
	s.apply(endpointSlice("hop", moved.Addr, true))
	late.gateway.WaitReady()
	for _, replica := range []*site{s, &late} {
		replica.awaitBackends(hostOf("hop"), moved.Addr)
		replica.connect("hop", mesh)
	}

	// A kind that appears and may not be listed costs a running gateway none of its routes, but no host is added.
	rbac := s.forbidRoutes()
	cluster.InstallCRDs(t, kubetest.RouteCRD)
	testkit.Eventually(t, "the warning", func() bool { return len(s.kindLogs("routes.route.openshift.io", "forbidden")) > 0 })
	s.addHop("waiting")
	s.apply(namedMeshIngress("waiting", "none"), endpointSlice("hop", first.Addr, true))
	s.awaitBackends(hostOf("hop"), first.Addr)
	s.connect("hop", mesh)
	s.awaitRefusal(s.peer(hostOf("waiting")), alertNoRoute)
	if status, body := s.gateway.Get("/readyz"); status != http.StatusOK {
		t.Errorf("/readyz with a kind that has become forbidden: %d %s", status, body)
	}
	s.apply(rbac)
	s.connect("waiting", mesh)

	cluster.InstallCRDs(t, kubetest.TraefikCRD)
	s.addHop("traefik")
	s.apply(ingressRouteTCP("traefik", "traefik.io"))
	s.connect("traefik", "IngressRouteTCP")
	s.echo(link)
	if lines := s.kindLogs("ingressroutetcps.traefik.containo.us", ""); len(lines) != 1 {
		t.Errorf("want one line about the missing kind, got %v", lines)
	}
}
