//go:build unix

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
)

// tunnel makes the ingress the site end of a tunnel to a gateway that trusts ca.
func (p *doctorPath) tunnel(ca *testkit.CA) {
	address := testkit.FreeAddr(p.t)
	routes := fmt.Sprintf("[{host: %s, backends: [%q]}]", doctorHost, p.hop())
	testkit.StartGatewayWith(p.t, testkit.GatewayOptions{Config: tunnelConfig(p.t, ca, address, routes) + p.config})
	p.ingress = testkit.FreeAddr(p.t)
	flags := []string{"--listen", p.ingress, "--transport", "quic"}
	tunnelWaitLog(p.t, testkit.Start(p.t, slices.Concat(tunnelConnectArgs(p.t, address, p.nodeCert), flags)...), "ready", 1)
}

func TestDoctorThroughATunnel(t *testing.T) {
	t.Parallel()
	runDoctorCases(t, map[string]doctorCase{
		"healthy": {spoil: func(p *doctorPath) { p.tunnel(p.ca) }, cause: `"hop"`},
		"tunnel refused": {func(p *doctorPath) { p.tunnel(testkit.NewCA(p.t, "other CA")) },
			"sni_route", "the tunnel cannot be opened", "meshgate connect"},
		"silent backend": {func(p *doctorPath) {
			p.silence()
			p.config = "timeouts: {backend_reply: 2s}"
			p.tunnel(p.ca)
		}, "sni_route", "backend accepted the connection but stayed silent", "hung"},
	})
}

func TestDoctorChecksEachCarrier(t *testing.T) {
	t.Parallel()
	ca, address := testkit.NewCA(t, "mesh CA"), testkit.FreeAddr(t)
	routes := fmt.Sprintf("[{host: %s, backends: [%q]}]", doctorHost, testkit.FreeAddr(t))
	testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: tunnelConfig(t, ca, address, routes)})
	// A gateway without a tunnel passes the TLS carrier on, and has no UDP port.
	ingress := testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: fmt.Sprintf("routes: [{host: gateway, backends: [%q]}]", address)})
	for _, test := range []struct {
		gateway string
		node    *testkit.CA
		code    int
		want    []string
	}{
		{address, ca, 0, []string{"pass     QUIC carrier", "pass     TLS carrier"}},
		{ingress.Addr(), ca, 0, []string{"warning  QUIC carrier", "UDP port", "pass     TLS carrier"}},
		{address, testkit.NewCA(t, "other CA"), 1, []string{"fail     QUIC carrier", "fail     TLS carrier", "certificate"}},
	} {
		result := testkit.Run(t, append([]string{"doctor"}, tunnelConnectArgs(t, test.gateway, test.node.Node("exec"))[2:]...)...)
		if result.Code != test.code || slices.ContainsFunc(test.want, func(want string) bool { return !strings.Contains(result.Stdout, want) }) {
			t.Errorf("want %q, got %v", test.want, result)
		}
	}
}
