package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
)

func TestProbeFollowsEachRoute(t *testing.T) {
	t.Parallel()
	ca := testkit.NewCA(t, "mesh")
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", "open.test", "guarded.test", "127.0.0.1")}).Addr
	relay, dead := testkit.CertFiles(t, ca.Node("relay", "relay.test")), testkit.FreeAddr(t)
	relayTo := func(backend string) string {
		return fmt.Sprintf("{host: relay.test, backends: %q, relay: {cert: '%s', key: '%s', client_ca: '%s'}}", backend, relay.Cert, relay.Key, relay.CA)
	}
	route := func(host, backend, more string) string {
		return fmt.Sprintf("{host: %q, backends: %q, %s}", host, backend, more)
	}
	const guard = "allow_from: 203.0.113.7"
	for name, c := range map[string]struct{ listener, route, says string }{
		"passthrough":        {"", route("open.test", hop, ""), `pass  open.test: "hop" answered`},
		"by address":         {"", route("127.0.0.1", hop, ""), "pass  127.0.0.1"},
		"wildcard":           {"", route("*.test", hop, ""), "pass  *.test"},
		"PROXY protocol":     {"accept_proxy_from: 127.0.0.0/8", route("open.test", hop, ""), "pass  open.test"},
		"allow list":         {"", route("guarded.test", hop, guard), "pass  guarded.test: the route's allow list"},
		"relay":              {"", relayTo(hop), "pass  relay.test: the relay answered"},
		"another name":       {"", route("other.test", hop, ""), "FAIL  other.test: nodes will refuse"},
		"no hop":             {"", route("open.test", dead, ""), "FAIL  open.test: the gateway took the connection"},
		"no hop, allow list": {"", route("guarded.test", dead, guard), "FAIL  guarded.test"},
		"no hop, relay":      {"", relayTo(dead), "FAIL  relay.test"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			address := testkit.FreeAddr(t)
			config := fmt.Sprintf("{listeners: [{address: %q, %s}], routes: [%s]}", address, c.listener, c.route)
			file := testkit.WriteFile(t, t.TempDir(), "meshgate.yaml", config)
			testkit.StartGateway(t, "--config", file, "--listen", address)
			code, timeout := 0, testkit.Patience/2
			if strings.HasPrefix(c.says, "FAIL") {
				code, timeout = 1, timeout/10
			}
			result := testkit.Run(t, "probe", address, "--config", file, "--timeout", timeout.String())
			if result.Code != code || !strings.Contains(result.Stdout, c.says) {
				t.Errorf("want %q: %v", c.says, result)
			}
		})
	}
}
