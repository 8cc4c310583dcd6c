package deploy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
)

// addNodes makes up a mixed cluster. A node is named POOL-ZONE-NUMBER.
func (c cluster) addNodes(t *testing.T) {
	t.Helper()
	const linux = "kubernetes.io/os: linux"
	for _, pool := range []struct {
		name, zones, labels, taints string
		cpus                        int
	}{
		// Zone a is the largest, and the nodes to avoid are the roomiest: both would tempt the scheduler.
		{"worker", "aaaabc", linux, "", 4},
		{"windows", "abc", "kubernetes.io/os: windows", "", 64},
		{"gpu", "abc", linux, "{key: nvidia.com/gpu, value: present, effect: NoSchedule}", 64},
		{"infra", "abc", linux + `, node-role.kubernetes.io/infra: ""`,
			"{key: infra, value: reserved, effect: NoSchedule}, {key: infra, value: reserved, effect: NoExecute}", 4},
		{"zoneless", "x", linux + ", pool: zoneless", "{key: zoneless, effect: NoSchedule}", 64},
		{"zoneless", "yz", linux + ", pool: zoneless", "{key: zoneless, effect: NoSchedule}", 1},
	} {
		for i, zone := range pool.zones {
			name := fmt.Sprintf("%s-%c-%d", pool.name, zone, i)
			labels := pool.labels + ", kubernetes.io/hostname: " + name
			if pool.name != "zoneless" {
				labels += ", topology.kubernetes.io/zone: zone-" + string(zone)
			}
			node := fmt.Sprintf("{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {%s}}, spec: {taints: [%s]}}", name, labels, pool.taints)
			c.Apply(t, "", node)
			// A new node is tainted as not ready; the second apply takes that off.
			c.Apply(t, "", node)
			c.ApplyStatus(t, "", fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: %s},
  status: {allocatable: {cpu: "%d", memory: %[2]dGi, pods: "110"}}}`, name, pool.cpus))
		}
	}
}

func (c cluster) testScheduling(t *testing.T) {
	for _, test := range []struct {
		namespace, values string
		want              []string // POOL-ZONE of each pod
	}{
		{"zones", "replicaCount: 3", []string{"worker-a", "worker-b", "worker-c"}},
		{"infra", example(t, "openshift-infra") + "replicaCount: 3", []string{"infra-a", "infra-b", "infra-c"}},
		{"no-zones", "{replicaCount: 3, nodeSelector: {pool: zoneless}, tolerations: [{key: zoneless, operator: Exists}]}",
			[]string{"zoneless-x", "zoneless-y", "zoneless-z"}},
		{"host-port", example(t, "k3s-hostport"), []string{"worker-a", "worker-a", "worker-a", "worker-a", "worker-b", "worker-c"}},
	} {
		t.Run(test.namespace, func(t *testing.T) {
			if test.namespace != "host-port" {
				c.restrictedNamespace(t, test.namespace)
			}
			c.install(t, test.namespace, test.values)
			var places []string
			testkit.Eventually(t, "every pod to have a node", func() bool {
				places = c.placesOfPods(t, test.namespace)
				return len(places) >= len(test.want)
			})
			if !slices.Equal(places, test.want) {
				t.Errorf("the pods are on %v, want %v", places, test.want)
			}
		})
	}
}

func (c cluster) placesOfPods(t *testing.T, namespace string) (places []string) {
	t.Helper()
	var pods struct {
		Items []struct{ Spec struct{ NodeName string } }
	}
	c.Get(t, "/api/v1/namespaces/"+namespace+"/pods", &pods)
	for _, pod := range pods.Items {
		if node := pod.Spec.NodeName; node != "" {
			places = append(places, node[:strings.LastIndex(node, "-")])
		}
	}
	slices.Sort(places)
	return places
}
