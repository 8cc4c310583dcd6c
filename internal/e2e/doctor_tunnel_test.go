//go:build unix

package e2e

import (
	"fmt"
	"slices"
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
