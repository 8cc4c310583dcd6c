//go:build linux

package node

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
)

// testChangesCutNothing keeps one upload going through a relay while its
// config and certificate change, and while wrong ones are turned away.
func testChangesCutNothing(t *testing.T) {
	s := newSite(t, "changes")
	s.putSecret("meshgate-relay", s.ca.Node("gateway", s.host))
	example := s.run("cat deploy/helm/meshgate/examples/relay.yaml")
	values := "--set replicaCount=1 -f " + testkit.WriteFile(t, t.TempDir(), "values.yaml", s.localize(example))
	s.install(values)
	pods, node := s.gatewayPods(), s.join(443)
	finish := s.upload(node)
	upgrade := func(flags string) string { return helmUpgrade(quickValues + " " + values + " " + flags) }

	const configMap = "kubectl -n awx get configmap meshgate -o jsonpath={.data}"
	before := s.run(configMap)
	testkit.WantText(t, s.refused(upgrade("--wait --set config.timeouts.backend_wiat=60s")), "config.timeouts.backend_wiat")
	// Only the Job can know that this Secret has no such key.
	const wrongKey = "--set config.routes[0].relay.key=/etc/meshgate/certs/relay/tls.pem"
	testkit.WantText(t, s.refused(upgrade(wrongKey)), "routes[0].relay.key", "tls.pem")
	if after := s.run(configMap); after != before {
		t.Errorf("a refused upgrade changed the config from %s to %s", before, after)
	}

	s.run(upgrade("--set config.timeouts.backend_wait=60s"))
	s.await("kubectl -n awx exec deployment/meshgate -- meshgate status", s.run(s.fromDocs("kubernetes.md", "sha256sum"))[:12])
	renewed := s.ca.Node("gateway", s.host)
	s.putSecret("meshgate-relay", renewed)
	await(t, "the renewed certificate", func() (string, bool) {
		conn, err := tls.Dial("tcp", s.host+":443", s.ca.Node("exec-2").ClientConfig(s.host))
		if err != nil {
			return err.Error(), false
		}
		defer conn.Close()
		return "the old one", conn.ConnectionState().PeerCertificates[0].Equal(renewed.TLS.Leaf)
	})
	testkit.WantText(t, s.run("helm test meshgate -n awx --logs"), "pass  "+s.host+": the relay answered")
	finish()
	if now := s.gatewayPods(); node.links() != 1 || !slices.Equal(now, pods) {
		t.Errorf("the node has had %d links, and the pods went from %v to %v", node.links(), pods, now)
	}

	s.run(upgrade(wrongKey + " --set preflight=never,replicaCount=2"))
	s.await("kubectl -n awx describe pods -l meshgate.io/gateway | grep -A1 Message:", "routes[0].relay.key")
}

func testDeletedHopFiresTheAlert(t *testing.T) {
	s := newSite(t, "alert")
	s.install("--set replicaCount=1")
	pod := s.run("kubectl -n awx get pods -l meshgate.io/gateway -o jsonpath={.items[0].status.podIP}")
	dir := t.TempDir()
	config := testkit.WriteFile(t, dir, "prometheus.yaml", fmt.Sprintf(`
global: {scrape_interval: 2s, evaluation_interval: 2s}
rule_files: [%s/deploy/helm/meshgate/files/alerts.yaml]
scrape_configs: [{job_name: meshgate, static_configs: [{targets: ["%s:9090"]}]}]`, testkit.Root(t), pod))
	const address = nodeIP + ":9091"
	testkit.Start(t, slices.Concat(onNode, []string{"prometheus", "--config.file", config, "--storage.tsdb.path", dir, "--web.listen-address", address})...)
	testkit.WaitListening(t, address)
	awaitSeries := func(query string) {
		await(t, query, func() (string, bool) {
			_, body := testkit.Get(t, "http://"+address+"/api/v1/query?query="+query)
			return body, strings.Contains(body, s.host)
		})
	}
	awaitSeries("meshgate_backend_up")
	s.run("kubectl -n awx delete deployment mesh")
	awaitSeries(`ALERTS{alertname="MeshgateHopDown",alertstate="firing"}`)
}
