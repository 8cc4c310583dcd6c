package deploy

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/kubetest"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

const (
	sidecarImage = "--image=registry.example.com/meshgate:0.1.0"
	restarts     = "This restarts the hop"
	allowList    = "nginx.ingress.kubernetes.io/whitelist-source-range"
)

// hop is a namespace with what the AWX operator makes of the AWXMeshIngress "mesh".
type hop struct {
	t *testing.T
	cluster
	namespace, kubeconfig string
}

// No controller runs here, so an object's version changes only when a test writes to it.
func TestSidecar(t *testing.T) {
	t.Parallel()
	testkit.Program(t, "kubectl")
	testkit.Program(t, "helm")
	c := cluster{kubetest.Start(t)}
	c.InstallCRDs(t, kubetest.MeshIngressCRD, kubetest.ControllerMeshIngressCRD, kubetest.RouteCRD)
	for name, test := range map[string]func(*hop){
		"life-cycle": testSidecarLifeCycle, "files": testSidecarFiles, "dry-run": testSidecarDryRun, "refusals": testSidecarRefusals,
		"allow-lists": testSidecarAllowLists, "policies": testSidecarPolicies, "openshift": testSidecarOnOpenShift,
		"hand-edits": testSidecarHandEdits, "half-done": testSidecarHalfDone,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := &hop{t, c, name, c.Kubeconfig}
			c.restrictedNamespace(t, name)
			h.apply(meshIngress("", "external_hostname: mesh.example.com"))
			h.apply(string(must.Get(os.ReadFile("testdata/hop.yaml"))))
			h.apply(`{apiVersion: v1, kind: Service, metadata: {name: mesh},
  spec: {selector: {app.kubernetes.io/name: mesh}, ports: [{name: ws, port: 27199}]}}`)
			test(h)
		})
	}
}

func meshIngress(annotations, spec string) string {
	return fmt.Sprintf("{apiVersion: awx.ansible.com/v1alpha1, kind: AWXMeshIngress, metadata: {name: mesh, annotations: {%s}}, "+
		"spec: {deployment_name: awx, %s}}", annotations, spec)
}

func (h *hop) apply(manifests string) {
	h.t.Helper()
	h.Apply(h.t, h.namespace, manifests)
}

func (h *hop) kubectl(args ...string) string {
	h.t.Helper()
	return h.Kubectl(h.t, append(args, "--namespace", h.namespace, "--warnings-as-errors")...)
}

func (h *hop) get(path string) field {
	h.t.Helper()
	var text json.RawMessage
	h.Get(h.t, strings.Replace(path, "*", "namespaces/"+h.namespace, 1), &text)
	return parseField(h.t, string(text))
}

func (h *hop) pod() field     { return h.get("/apis/apps/v1/*/deployments/mesh").at("spec.template") }
func (h *hop) service() field { return h.get("/api/v1/*/services/mesh-meshgate") }

// state has this field of every object that the command may write.
func (h *hop) state(path string) (text string) {
	for _, list := range []string{"/apis/apps/v1/*/deployments", "/api/v1/*/services", "/apis/networking.k8s.io/v1/*/networkpolicies"} {
		for _, object := range h.get(list).at("items").items() {
			text += object.text("metadata.name") + ": " + object.at(path).String() + "\n"
		}
	}
	return text
}

func (h *hop) run(args ...string) testkit.Result {
	h.t.Helper()
	return testkit.Run(h.t, append(append([]string{"sidecar"}, args...), "--namespace", h.namespace, "--kubeconfig", h.kubeconfig)...)
}

func (h *hop) add(flags ...string) (notes string) {
	h.t.Helper()
	result := h.run(append([]string{"add", "mesh"}, flags...)...)
	output(h.t, result)
	return result.Stderr
}

// unchanged runs a command that must exit with this code, say this, and write nothing.
func (h *hop) unchanged(code int, text string, args ...string) testkit.Result {
	h.t.Helper()
	before := h.state("metadata.resourceVersion")
	result := h.run(args...)
	if result.Code != code || !strings.Contains(result.Stderr, text) {
		h.t.Errorf("want the exit code %d and %q: %v", code, text, result)
	}
	if after := h.state("metadata.resourceVersion"); after != before {
		h.t.Errorf("%q changed the versions from\n%sto\n%s", args, before, after)
	}
	return result
}

// wantRemovalToRestore removes the sidecar, and compares the specs with those from before.
func (h *hop) wantRemovalToRestore(before string) {
	h.t.Helper()
	result := h.run("remove", "mesh")
	testkit.WantText(h.t, result.Stderr, restarts)
	if after := h.state("spec"); result.Code != 0 || after != before {
		h.t.Errorf("%v\nleft\n%s\nin place of\n%s", result, after, before)
	}
}

func testSidecarLifeCycle(h *hop) {
	t := h.t
	h.kubectl("patch", "deployment/mesh", "--patch", `{"spec": {"template": {"spec": {"initContainers": [{"name": "theirs", "image": "x",
		"securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}]}}}}`)
	chart := render(t, "{image: {tag: chart}, imagePullSecrets: [{name: pull}]}")
	h.apply(strings.ReplaceAll(chart["Deployment/meshgate"].String(), "awx", h.namespace))
	h.unchanged(1, "image_pull_secrets", "add", "mesh")
	h.kubectl("patch", "deployment/mesh", "--patch", `{"spec": {"template": {"spec": {"imagePullSecrets": [{"name": "pull"}]}}}}`)
	bare := h.state("spec")

	testkit.WantText(t, h.add(), restarts)
	h.pod().want(t, "spec.containers.1.image", "registry.example.com/meshgate:chart")
	h.get("/api/v1/*/services/mesh").want(t, "spec.publishNotReadyAddresses", "true")
	h.service().want(t, "spec.type", "ClusterIP")
	h.service().want(t, "metadata.annotations", "{meshgate.io/sidecar-of: mesh}")
	h.service().want(t, "spec.selector", h.pod().at("metadata.labels").String())
	if policies := h.get("/apis/networking.k8s.io/v1/*/networkpolicies").at("items").items(); len(policies) > 0 {
		t.Errorf("a hop that no policy guarded has %v", policies)
	}
	h.unchanged(0, "does not restart", "add", "mesh")

	h.kubectl("set", "resources", "deployment/mesh", "--containers=meshgate", "--limits=memory=1Gi")
	plain := h.pod().String()
	testkit.WantText(t, h.add("--resumable"), restarts)
	h.pod().want(t, "spec.initContainers.1.args.1", "--host=mesh.example.com")
	h.pod().want(t, "spec.initContainers.1.volumeMounts.0.name", "mesh-receptor-ca")
	h.unchanged(0, "does not restart", "add", "mesh", "--resumable")

	h.add("--image=registry.example.com/meshgate:new")
	for _, container := range []string{"containers", "initContainers"} {
		h.pod().want(t, "spec."+container+".1.image", "registry.example.com/meshgate:new")
	}
	h.add("--resumable=false", "--image=registry.example.com/meshgate:chart")
	h.pod().want(t, "", plain)

	h.wantRemovalToRestore(bare)
	h.unchanged(0, "has no sidecar", "remove", "mesh")
	h.unchanged(0, "has no sidecar", "remove", "meshgate") // The chart's container has the sidecar's name.

	h.add("--service-type=LoadBalancer")
	h.kubectl("delete", "deployment/mesh", "service/mesh")
	testkit.WantText(t, output(t, h.run("remove", "mesh")), "delete services/mesh-meshgate")
}

// The files give what the command gives, and the command takes over from them.
func testSidecarFiles(h *hop) {
	t, bare := h.t, h.state("spec")
	for file, mode := range map[string]string{"patch.json": "--resumable=false", "resumable.json": "--resumable"} {
		h.kubectl("patch", "deployment/mesh", "--type=json", "--patch-file", deployPath(t, "sidecar/"+file))
		h.kubectl("apply", "--filename", deployPath(t, "sidecar/service.yaml"), "--filename", deployPath(t, "sidecar/networkpolicy.yaml"))

		// The operator merges its own Deployment in again, which must neither drop nor move the sidecar.
		before := h.pod()
		h.kubectl("patch", "deployment/mesh", "--type=strategic", "--patch-file=testdata/hop.yaml")
		pod := h.pod()
		pod.want(t, "", before.String())
		pod.want(t, "spec.containers.0.name", "mesh-mesh-ingress")
		pod.want(t, "spec.containers.1.name", "meshgate")
		h.service().want(t, "spec.selector", pod.at("metadata.labels").String())

		h.kubectl("patch", "service/mesh-meshgate", "--patch", `{"spec": {"loadBalancerSourceRanges": ["192.0.2.0/24"]}}`)
		testkit.WantText(t, h.add(sidecarImage, mode), "does not restart", "written by hand")
		h.service().want(t, "spec.loadBalancerSourceRanges", "[192.0.2.0/24]")
		h.apply(meshIngress(allowList+": 192.0.0.0/8", "external_hostname: mesh.example.com"))
		h.unchanged(1, "loadBalancerSourceRanges", "add", "mesh")
		h.apply(meshIngress("", "external_hostname: mesh.example.com"))

		h.kubectl("delete", "networkpolicy/mesh-meshgate")
		h.wantRemovalToRestore(bare)
	}
}

// What someone wrote into the sidecar may shut strangers out or let sites in.
func testSidecarHandEdits(h *hop) {
	edit := func(op, path, value string) {
		h.t.Helper()
		h.kubectl("patch", "deployment/mesh", "--type=json", "--patch",
			fmt.Sprintf(`[{"op": %q, "path": "/spec/template/spec/%s", "value": %s}]`, op, path, value))
	}
	h.add(sidecarImage, "--resumable")
	edit("add", "initContainers/0/args/2", `"--host=other.example.com"`)
	h.unchanged(0, "does not restart", "add", "mesh")

	edit("add", "containers/1/args/-", `"--route=mesh.example.com=127.0.0.1:27199"`)
	h.unchanged(1, "by hand", "add", "mesh", "--image=registry.example.com/meshgate:new")
	edit("remove", "containers/1/args/3", "null")
	edit("add", "containers/1/volumeMounts/-", `{"name": "mesh-receptor-tls", "mountPath": "/rules"}`)
	h.unchanged(1, "by hand", "add", "mesh")

	// A config of their own, under the very names that the resumable mode uses.
	edit("remove", "containers/1/volumeMounts/2", "null")
	edit("remove", "initContainers", "null")
	edit("replace", "volumes/3", `{"name": "meshgate-config", "configMap": {"name": "rules"}}`)
	h.unchanged(1, "by hand", "add", "mesh")
	h.unchanged(1, "by hand", "add", "mesh", "--resumable")
	output(h.t, h.run("remove", "mesh"))

	// A Service from the files has no annotation to tie it to the hop.
	h.apply("{apiVersion: v1, kind: Service, metadata: {name: mesh-meshgate}, spec: {ports: [{name: tls, port: 443, targetPort: meshgate}]}}")
	h.apply(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: front, annotations: {` + allowList + `: 10.0.0.0/8}},
  spec: {ingressClassName: other, defaultBackend: {service: {name: mesh-meshgate, port: {number: 443}}}}}`)
	h.add(sidecarImage, "--service-type=LoadBalancer")
	h.service().want(h.t, "spec.loadBalancerSourceRanges", "[10.0.0.0/8]")

	// Some load balancers take their list from this annotation, which the field would override.
	h.add("--service-type=ClusterIP")
	h.kubectl("patch", "service/mesh-meshgate", "--patch",
		`{"metadata": {"annotations": {"service.beta.kubernetes.io/load-balancer-source-ranges": "10.1.0.0/16"}}, "spec": {"type": "LoadBalancer"}}`)
	h.unchanged(1, "load-balancer-source-ranges", "add", "mesh")
}

func testSidecarHalfDone(h *hop) {
	bare := h.state("spec")
	h.add(sidecarImage)
	h.kubectl("replace", "--filename=testdata/hop.yaml") // As after a run that ended before its last step.
	output(h.t, h.run("remove", "mesh"))
	if after := h.state("spec"); after != bare {
		h.t.Errorf("remove left\n%s\nin place of\n%s", after, bare)
	}

	h.add(sidecarImage)
	h.kubectl("delete", "service/mesh")
	output(h.t, h.run("remove", "mesh"))
}

func testSidecarDryRun(h *hop) {
	h.apply("{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {}}}")
	printed := h.unchanged(0, restarts, "add", "mesh", sidecarImage, "--resumable", "--dry-run").Stdout
	for _, document := range strings.Split(printed, "---\n# ")[1:] {
		action, body, _ := strings.Cut(document, "\n")
		file := testkit.WriteFile(h.t, h.t.TempDir(), "change.yaml", body)
		if strings.HasPrefix(action, "apply") {
			h.kubectl("apply", "--filename", file)
		} else {
			h.kubectl(append(strings.Fields(action), "--patch-file", file)...)
		}
	}
	byHand := h.state("spec")
	h.add(sidecarImage, "--resumable")
	if applied := h.state("spec"); applied != byHand {
		h.t.Errorf("the printed changes give\n%s\nand the command\n%s", byHand, applied)
	}
	testkit.WantText(h.t, h.unchanged(0, restarts, "remove", "mesh", "--dry-run").Stdout, "delete networkpolicies/mesh-meshgate")
}

func testSidecarRefusals(h *hop) {
	h.unchanged(2, "one AWXMeshIngress", "add")
	h.unchanged(2, "not the name", "add", "../mesh")
	h.unchanged(2, "LoadBalancer", "add", "mesh", "--service-type=public")
	h.unchanged(2, "--image", "add", "mesh", "--image=a b")
	h.unchanged(1, `"other" not found`, "add", "other", sidecarImage)
	h.unchanged(1, "no such hop", "remove", "other")
	h.unchanged(1, "give --image", "add", "mesh")
	h.apply(meshIngress("", "external_hostname: Not A_Host."))
	h.unchanged(1, "external_hostname", "add", "mesh", sidecarImage, "--resumable")

	// This account may do all but the last step, and may not list Routes.
	h.apply(`
{apiVersion: v1, kind: ServiceAccount, metadata: {name: limited}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: limited}, rules: [
  {apiGroups: [""], resources: [services], verbs: ["*"]},
  {apiGroups: [apps, awx.ansible.com, automationcontroller.ansible.com, networking.k8s.io, discovery.k8s.io], resources: ["*"], verbs: [get, list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: limited},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: limited}, subjects: [{kind: ServiceAccount, name: limited}]}`)
	testkit.Eventually(h.t, "the Role to take effect", func() bool { return h.MayList(h.t, h.namespace, "limited", "apps", "deployments") })
	h.kubeconfig = h.ServiceAccountKubeconfig(h.t, h.namespace, "limited")
	h.unchanged(1, "nothing was changed", "add", "mesh", sidecarImage)
	testkit.WantText(h.t, h.unchanged(0, "did not try", "add", "mesh", sidecarImage, "--dry-run").Stdout, "deployments/mesh")
	h.unchanged(1, "routes.route.openshift.io", "add", "mesh", sidecarImage, "--service-type=LoadBalancer")

	h.kubeconfig = h.Kubeconfig
	h.apply("{apiVersion: v1, kind: Service, metadata: {name: mesh-meshgate}, spec: {ports: [{port: 80}]}}")
	h.unchanged(1, "does not lead to a sidecar", "add", "mesh", sidecarImage)
	h.unchanged(0, "has no sidecar", "remove", "mesh")
}

func testSidecarAllowLists(h *hop) {
	const ingress = `{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: other, annotations: {%s}},
  spec: {ingressClassName: other, defaultBackend: {service: {name: mesh, port: {number: 27199}}}}}`
	h.apply(meshIngress(allowList+`: "10.0.0.0/8, 192.0.2.7", meshgate.io/ignore: "true"`, "external_hostname: mesh.example.com"))
	h.apply(fmt.Sprintf(ingress, allowList+`: "10.1.0.0/16, 192.0.2.0/24"`))
	h.unchanged(1, "allow list", "add", "mesh", sidecarImage, "--service-type=NodePort")
	h.add(sidecarImage, "--service-type=loadbalancer")
	h.service().want(h.t, "spec.loadBalancerSourceRanges", "[10.1.0.0/16, 192.0.2.7/32]")
	h.service().want(h.t, "spec.externalTrafficPolicy", "Local")

	h.apply(fmt.Sprintf(ingress, allowList+": 10.2.0.0/16"))
	testkit.WantText(h.t, h.add(), "does not restart")
	h.service().want(h.t, "spec.loadBalancerSourceRanges", "[10.2.0.0/16]")

	h.apply(fmt.Sprintf(ingress, "nginx.ingress.kubernetes.io/auth-url: https://login.example.com"))
	h.unchanged(1, "auth-url", "add", "mesh")
	h.add("--service-type=ClusterIP")
	h.service().want(h.t, "spec.type", "ClusterIP")
}

func testSidecarPolicies(h *hop) {
	const (
		policy = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: %s}, spec: {%s}}"
		ours   = "/apis/networking.k8s.io/v1/*/networkpolicies/mesh-meshgate"
		both   = "ports: [{port: 8443, protocol: TCP}, {port: 27199, protocol: TCP}]"
	)
	from := func(app string) string { return "from: [{podSelector: {matchLabels: {app: " + app + "}}}]" }
	wantNone := func() {
		h.t.Helper()
		if policies := h.kubectl("get", "networkpolicies", "--output=name"); strings.Contains(policies, "meshgate") {
			h.t.Errorf("no other policy guards the hop, and there are:\n%s", policies)
		}
	}
	h.apply(fmt.Sprintf(policy, "egress", "podSelector: {}, policyTypes: [Egress]"))
	h.apply(fmt.Sprintf(policy, "web", "podSelector: {matchLabels: {app: web}}, ingress: [{}]"))
	h.add(sidecarImage)
	wantNone()

	guard := fmt.Sprintf(policy, "guard", `podSelector: {matchExpressions: [{key: app.kubernetes.io/name, operator: In, values: [mesh]}]}, ingress: [
  {ports: [{port: 27199}], `+from("task")+`}, {ports: [{port: 27000, endPort: 28000}], `+from("range")+`}, {`+from("any")+`},
  {ports: [{port: 80}, {port: 27199, protocol: UDP}, {port: web}]}]`)
	h.apply(guard)
	h.add()
	h.get(ours).want(h.t, "spec.ingress", fmt.Sprintf("[{%s, %s}, {%[1]s, %[3]s}, {%[1]s, %[4]s}]", both, from("task"), from("range"), from("any")))
	h.unchanged(0, "does not restart", "add", "mesh")

	h.add("--service-type=LoadBalancer")
	h.get(ours).want(h.t, "spec.ingress.3", "ports: [{port: 8443, protocol: TCP}]")
	h.apply(meshIngress(allowList+": 10.0.0.0/8", "external_hostname: mesh.example.com"))
	h.add()
	h.get(ours).want(h.t, "spec.ingress.3.from", "[{ipBlock: {cidr: 10.0.0.0/8}}]")

	h.Delete(h.t, h.namespace, guard)
	h.add()
	wantNone()
}

// Red Hat's kind, with the name in the Route alone.
func testSidecarOnOpenShift(h *hop) {
	mesh := meshIngress("", "ingress_type: Route")
	h.Delete(h.t, h.namespace, mesh)
	h.apply(strings.NewReplacer("awx.ansible", "automationcontroller.ansible", "AWX", "AutomationController").Replace(mesh))
	h.apply(`{apiVersion: route.openshift.io/v1, kind: Route, metadata: {name: mesh},
  spec: {host: mesh.apps.example.com, tls: {termination: passthrough}, to: {kind: Service, name: mesh}}}`)
	h.add(sidecarImage, "--resumable")
	h.pod().want(h.t, "spec.initContainers.0.args.1", "--host=mesh.apps.example.com")
}
