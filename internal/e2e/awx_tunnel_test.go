//go:build unix

package e2e

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

func TestASiteIsComparedWithAWXByTheIDThatItProves(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		ids  []string
		want string
	}{
		"known":   {[]string{"p1-a"}, "1 connected, 0 failing, 2 absent; AWX's list"},
		"removed": {[]string{"removed"}, "1 connected, 0 failing, 3 absent; 1 node is unknown to AWX"},
		"no ID":   {nil, "1 connected, 0 failing, 0 absent; 3 unknown; 1 node is unavailable in AWX; AWX's list"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTunnelRig(t)
			block, _ := startRecordedAWX(t, new(atomic.Bool))
			routes := fmt.Sprintf("[{host: '*', backends: [%q]}]", r.hop.Addr)
			gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: tunnelConfig(t, r.ca, r.address, routes) + block})
			args := tunnelConnectArgs(t, r.address, r.ca.Issue(pki.Request{CommonName: "office", NodeIDs: test.ids}))
			args = append(args, "--listen", r.listen, "--transport", "tls")
			tunnelWaitLog(t, testkit.Start(t, append(args, r.controlFlags()...)...), "ready", 1)
			r.echo(r.peer())
			gateway.WaitMetric(1, "meshgate_awx_up")
			testkit.WantText(t, gateway.Control("nodes").Stdout, test.want)
		})
	}
}
