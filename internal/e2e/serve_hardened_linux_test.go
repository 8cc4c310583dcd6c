package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/pki"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

var fipsOnly = []string{"GODEBUG=fips140=only"}

func TestEveryModeWorksWithOnlyFIPSCryptography(t *testing.T) {
	t.Parallel()
	tryEveryMode(t, "127.0.0.1", fipsOnly)
}

func TestEveryModeWorksWithoutIPv6(t *testing.T) {
	t.Parallel()
	if !testkit.InNamespace(t) {
		return
	}
	// This is the namespace's own setting.
	if err := os.WriteFile("/proc/sys/net/ipv6/conf/all/disable_ipv6", []byte("1"), 0); err != nil {
		t.Skipf("skipped: cannot turn IPv6 off: %v", err)
	}
	tryEveryMode(t, "", nil)
	tryEveryMode(t, "[::]", nil)
	serveExpect(t, testkit.Run(t, "--listen", "[::1]:8443"), 1, "[::1]:8443", "cannot assign requested address")
}

func TestAKeyThatFIPSForbidsIsRefusedAtTheStart(t *testing.T) {
	t.Parallel()
	files := testkit.CertFiles(t, testkit.NewCA(t, "mesh").Issue(pki.Request{NodeIDs: []string{"relay"}, RSABits: 1024}))
	config := testkit.WriteFile(t, t.TempDir(), "meshgate.yaml", relayConfig(files, "127.0.0.1", ""))
	serveExpect(t, testkit.RunEnv(t, fipsOnly, "check", "--no-service", "--config", config), 2, files.Key, "FIPS")
}

// tryEveryMode sends traffic through passthrough, a relay and each carrier, before and after an upgrade.
// The gateway binds bind, and each meshgate has env.
func tryEveryMode(t *testing.T, bind string, env []string) {
	ca, address := testkit.NewCA(t, "mesh"), testkit.FreeAddr(t)
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", "mesh.test", "localhost")})
	backend := fmt.Sprint("localhost:", testkit.Port(t, hop.Addr))
	relay := testkit.CertFiles(t, ca.Issue(pki.Request{NodeIDs: []string{"relay"}, Hosts: []string{"relay.test"}, RSABits: 2048}))
	routes := fmt.Sprintf("[{host: mesh.test, backends: [%[1]q]}, {host: relay.test, backends: [%[1]q], relay: {cert: %q, key: %q, client_ca: %q}}]",
		backend, relay.Cert, relay.Key, relay.CA)
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{
		Config: "timeouts: {drain: 0s}\n" + tunnelConfig(t, ca, fmt.Sprint(bind, ":", testkit.Port(t, address)), routes),
		Args:   []string{"--metrics-listen", bind + ":0"},
		Env:    env,
	})
	node := ca.Node("exec")
	files := testkit.CertFiles(t, node)
	for _, host := range []string{"mesh.test", "relay.test"} {
		doctor := testkit.RunEnv(t, env, "doctor", host, "--address", address, "--ca", files.CA, "--cert", files.Cert, "--key", files.Key)
		serveExpect(t, doctor, 0, "The path to the mesh works")
	}
	relayed := testkit.Peer{Address: address, Host: "relay.test", Cert: node}
	relayEcho(t, relayed.Connect(t))

	links := []*testkit.Link{testkit.Peer{Address: address, Host: "mesh.test", Cert: node}.Connect(t)}
	for _, transport := range []string{"tls", "quic"} {
		listen, node := testkit.FreeAddr(t), ca.Node("exec-"+transport)
		connect := slices.Concat(tunnelConnectArgs(t, strings.Replace(address, "127.0.0.1", "localhost", 1), node),
			[]string{"--listen", listen, "--transport", transport, "--control-socket", filepath.Join(testkit.ShortDir(t), "site.sock")})
		tunnelWaitLog(t, testkit.StartCommand(t, process.Command(connect, env)), "ready", 1)
		links = append(links, testkit.Peer{Address: listen, Host: "mesh.test", Cert: node}.Connect(t))
	}
	relayEcho(t, links...)
	serveExpect(t, gateway.Control("upgrade"), 0)
	relayEcho(t, append(links, relayed.Connect(t))...)
	must.Succeed(t, links[0].Echo(1<<20))
	serveExpect(t, testkit.RunEnv(t, env, "demo"), 0, "Everything worked")
}
