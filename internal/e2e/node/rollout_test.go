//go:build linux

package node

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
)

// pastTheDrain is how long after SIGTERM a pod with quickValues has closed
// every link that it does not spare, with a margin.
const pastTheDrain = 12 * time.Second

func testRolloutsSpareAnUpload(t *testing.T) {
	s := newSite(t, "rollout")
	s.install("--set replicaCount=1")
	node := s.join(443)
	s.replacePod(node, "kubectl -n awx rollout restart deployment/meshgate")
	s.replacePod(node, helmUpgrade("--reuse-values --set image.tag=NEW-TAG"))
}

func testRemovalsSpareAnUpload(t *testing.T) {
	s := newSite(t, "removal")
	s.install("")
	node := s.join(443)
	s.replacePod(node, "kubectl -n awx delete pod $POD --wait=false")
	// The disruption budget refuses this until the last pod's replacement is ready.
	s.replacePod(node, `until echo '{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "'$POD'"}}' |
  kubectl create --raw /api/v1/namespaces/removal/pods/$POD/eviction -f -; do sleep 1; done`)
	s.replacePod(node, `kubectl -n awx wait deployment/meshgate --for=jsonpath={.status.readyReplicas}=2 --timeout=3m
kubectl -n awx annotate pod $POD controller.kubernetes.io/pod-deletion-cost=-1
sleep 3 # for the controller to see it
kubectl -n awx scale deployment/meshgate --replicas=1`)
}

// The next pod needs the old one's port, so the old one must serve until it leaves.
func testHostPortAcceptsUntilItLeaves(t *testing.T) {
	s := newSiteAt(t, "host-port", nodeIP)
	s.run(helmUpgrade(quickValues + " --wait -f deploy/helm/meshgate/examples/k3s-hostport.yaml"))
	s.awaitPort("", s.address, 443)
	newcomer := testkit.Peer{Address: s.host + ":443", Cert: s.ca.Node("exec-2"), Silent: true}
	s.replacePod(s.join(443), "kubectl -n awx rollout restart daemonset/meshgate", func() { newcomer.Connect(t).Close() })

	// With nothing to spare, it goes straight to the drain.
	s.run(helmUpgrade("--reuse-values --set config.timeouts.drain=4m,preflight=never"))
	s.await("kubectl -n awx logs daemonset/meshgate", "reloaded")
	s.stopPod("kubectl -n awx rollout restart daemonset/meshgate")
	time.Sleep(pastTheDrain)
	newcomer.Connect(t).Close()
}

// replacePod runs a script in mid-upload. It must stop $POD, the pod that has the node's link.
func (s *site) replacePod(node remote, script string, meanwhile ...func()) {
	s.t.Helper()
	links, finish := node.links(), s.upload(node)
	pod := s.stopPod(script)
	time.Sleep(pastTheDrain)
	for _, check := range meanwhile {
		check()
	}
	if node.links() != links || !slices.Contains(s.gatewayPods(), pod) {
		s.t.Errorf("after %s, the upload has lost its link or its pod", script)
	}
	finish()
	// With the upload over, the pod must go well before the kubelet would kill it.
	s.run("kubectl -n awx wait --for=delete --timeout=2m pod/" + pod)
	node.reach()
}

// stopPod runs a script, and returns $POD once that has had its SIGTERM.
func (s *site) stopPod(script string) (pod string) {
	s.t.Helper()
	await(s.t, "a pod to have the link", func() (status string, found bool) {
		for _, pod = range s.gatewayPods() {
			var open struct{ Connections []struct{} }
			status, _ = try(s.t, s.localize("kubectl -n awx exec "+pod+" -- meshgate status --state open --json"))
			if json.Unmarshal([]byte(status), &open) == nil && len(open.Connections) > 0 {
				return status, true
			}
		}
		return status, false
	})
	s.run(fmt.Sprintf("POD=%s; %s", pod, script))
	s.await("kubectl -n awx logs "+pod, "shutting down")
	return pod
}
