//go:build linux

package node

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

const (
	gatewayModule       = "sigs.k8s.io/gateway-api@v1.5.1"
	gatewayCRDsVariable = "MESHGATE_TEST_GATEWAY_CRDS"
	// gatewayPort is not 443, as another test takes that port of the node.
	gatewayPort = 4443
)

// downloadGatewayCRDs must run before the node starts, which has no way out.
func downloadGatewayCRDs(t *testing.T) string {
	download := process.Command([]string{"go", "mod", "download", "-json", gatewayModule}, nil)
	download.Dir, download.Env = t.TempDir(), os.Environ()
	result := testkit.RunCommand(t, download)
	var module struct{ Dir string }
	if json.Unmarshal([]byte(result.Stdout), &module) != nil || module.Dir == "" {
		t.Fatal(result)
	}
	return filepath.Join(module.Dir, "config", "crd", "standard")
}

// testGatewayAPI has a real Traefik as the Gateway.
func testGatewayAPI(t *testing.T) {
	shell(t, fmt.Sprintf(`kubectl apply --server-side -f "$%s"; kubectl create namespace gateway`, gatewayCRDsVariable))
	listener := strings.Replace(fromDocs(t, "kubernetes-platforms.md", "Passthrough"), "443", fmt.Sprint(gatewayPort), 1)
	awaitOutput(t, `kubectl get tlsroutes,backendtlspolicies,referencegrants,httproutes,grpcroutes; kubectl apply -f - <<END
---
{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: traefik}, spec: {controllerName: traefik.io/gateway-controller}}
END
kubectl -n gateway apply -f - <<END
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: public}
spec:
  gatewayClassName: traefik
  listeners:
    `+strings.ReplaceAll(listener, "\n", "\n    ")+"\nEND", "")
	testkit.Start(t, slices.Concat(onNode, []string{"traefik", "--global.checknewversion=false", "--global.sendanonymoususage=false", "--log.level=INFO",
		"--providers.kubernetesgateway", fmt.Sprintf("--entrypoints.passthrough.address=%s:%d", nodeIP, gatewayPort)})...)

	s := newSiteAt(t, "gateway-api", nodeIP)
	install := func(example string) {
		values := must.Get(os.ReadFile(filepath.Join(testkit.Root(t), "deploy/helm/meshgate/examples", example)))
		s.run(helmUpgrade(quickValues + " --wait -f " + testkit.WriteFile(t, t.TempDir(), example, s.localize(string(values)))))
		s.await(`kubectl -n awx get tlsroute meshgate -o 'jsonpath={..conditions[?(@.type=="Accepted")].status}'`, "True")
		s.await(fmt.Sprintf("%s probe mesh.example.com:%d --route mesh.example.com=mesh", testkit.Binary(t), gatewayPort), "pass")
		testkit.WantText(t, s.run("helm test meshgate -n awx --logs"), "pass  "+s.host)
	}
	install("gateway-api.yaml")
	node := s.join(gatewayPort)
	s.runJob(node)

	s.addSidecar()
	install("gateway-api-sidecar.yaml")
	s.await(`echo "pods: $(kubectl -n awx get pods -l meshgate.io/gateway -o name | wc -l)."`, "pods: 0.")
	node.reach()
	s.runJob(node)
	testkit.WantText(t, s.run(s.fromDocs("kubernetes-sidecar.md", "meshgate status")), s.host)
}
