package kubetest

import (
	"embed"
	"os"
	"path/filepath"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// CRD names a custom resource that meshgate takes routes from.
type CRD struct{ file, apiVersion, kind string }

// The CRDs that [Cluster.InstallCRDs] can install.
var (
	MeshIngressCRD           = CRD{"awx.ansible.com_awxmeshingresses.yaml", "awx.ansible.com/v1alpha1", "AWXMeshIngress"}
	ControllerMeshIngressCRD = CRD{"automationcontroller.ansible.com_automationcontrollermeshingresses.yaml", "automationcontroller.ansible.com/v1alpha1", "AutomationControllerMeshIngress"}
	TraefikCRD               = CRD{"traefik.io_ingressroutetcps.yaml", "traefik.io/v1alpha1", "IngressRouteTCP"}
	LegacyTraefikCRD         = CRD{"traefik.containo.us_ingressroutetcps.yaml", "traefik.containo.us/v1alpha1", "IngressRouteTCP"}
	RouteCRD                 = CRD{"route.openshift.io_routes.yaml", "route.openshift.io/v1", "Route"}
)

//go:embed testdata/*.yaml
var minimalCRDs embed.FS

// InstallCRDs installs the CRDs given, or all of them, and waits until they are
// served. It prefers the upstream files, where ../shared/crds is beside the
// checkout, to the minimal ones in testdata.
func (c *Cluster) InstallCRDs(t testing.TB, crds ...CRD) {
	t.Helper()
	if len(crds) == 0 {
		crds = []CRD{MeshIngressCRD, ControllerMeshIngressCRD, TraefikCRD, LegacyTraefikCRD, RouteCRD}
	}
	for _, crd := range crds {
		manifest, err := os.ReadFile(filepath.Join(testkit.Root(t), "..", "shared", "crds", crd.file))
		if err != nil {
			t.Logf("using the minimal %s, as the upstream one is not at hand", crd.file)
			manifest, err = minimalCRDs.ReadFile("testdata/" + crd.file)
			must.Succeed(t, err)
		}
		c.Apply(t, "", string(manifest))
	}
	for _, crd := range crds {
		resource := c.discover(t, crd.apiVersion, crd.kind)
		await(t, crd.kind+" to be listed", func() error {
			return c.get(groupPath(crd.apiVersion)+"/"+resource.Name, &struct{}{})
		})
	}
}
