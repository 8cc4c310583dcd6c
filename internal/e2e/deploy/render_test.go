package deploy

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestDefaults(t *testing.T) {
	t.Parallel()
	objects := render(t, "")
	want := []string{"ConfigMap/meshgate", "Deployment/meshgate", "NetworkPolicy/meshgate", "PodDisruptionBudget/meshgate",
		"Role/meshgate", "RoleBinding/meshgate", "Service/meshgate", "ServiceAccount/meshgate"}
	if got := slices.Sorted(maps.Keys(objects)); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	objects["Deployment/meshgate"].want(t, "spec.replicas", "2")
	objects["Deployment/meshgate"].want(t, "spec.strategy.rollingUpdate", "{maxSurge: 1, maxUnavailable: 0}")
	objects["Service/meshgate"].want(t, "spec", `{type: LoadBalancer, externalTrafficPolicy: Local,
		selector: {meshgate.io/gateway: meshgate}, ports: [{name: tls, port: 443, targetPort: tls, protocol: TCP}]}`)

	pod := objects.pod(t)
	pod.want(t, "spec.enableServiceLinks", "false")
	pod.want(t, "spec.nodeSelector", "{kubernetes.io/os: linux}")
	// OpenShift's restricted-v2 refuses a fixed user or group.
	pod.want(t, "spec.securityContext", "{runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}")
	pod.want(t, "spec.containers.0.securityContext",
		"{allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}")
}

func TestEveryValueSet(t *testing.T) {
	t.Parallel()
	for name, values := range valueSets(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			output(t, helm(t, values, "lint", "--strict", "--kube-version=1.34.0", chartDir(t)))
			text := output(t, template(t, values))
			if again := output(t, template(t, values)); again != text {
				t.Errorf("two renderings differ:\n%s\n%s", text, again)
			}
			objects := parseManifests(t, text)
			if _, found := objects.pod(t).at("metadata.labels").entries()["app.kubernetes.io/name"]; found {
				t.Error("the pods carry the label that a hop's Service selects")
			}
			for key, object := range objects {
				if rules := object.at("rules").String(); strings.Contains(rules, "secrets") || strings.Contains(rules, "*") {
					t.Errorf("%s grants too much: %s", key, rules)
				}
			}
		})
	}
}

func TestValues(t *testing.T) {
	t.Parallel()
	const container = "spec.template.spec.containers.0."
	sets := valueSets(t)
	type expectation struct{ object, path, value string }
	cases := map[string]struct {
		values string
		want   []expectation
	}{
		"everything": {sets["everything"], []expectation{
			{"Deployment/meshgate", "spec.replicas", ""},
			{"HorizontalPodAutoscaler/meshgate", "spec.scaleTargetRef.name", "meshgate"},
			{"PodDisruptionBudget/meshgate", "spec.maxUnavailable", "25%"},
			{"IngressClass/meshgate", "metadata.labels.team", "automation"},
			{"Service/meshgate", "spec.ports", `[{name: tls, port: 443, targetPort: tls, protocol: TCP},
				{name: ws, port: 80, targetPort: ws, protocol: TCP}, {name: tunnel, port: 443, targetPort: tunnel, protocol: UDP}]`},
			{"NetworkPolicy/meshgate", "spec.ingress.0", "ports: [{port: 8443, protocol: TCP}, {port: 8080, protocol: TCP}, {port: 8444, protocol: UDP}]"},
			{"NetworkPolicy/meshgate", "spec.egress.0", "ports: [{port: 27199, protocol: TCP}, {port: 2222, protocol: TCP}, {port: 8443, protocol: TCP}]"},
			{"NetworkPolicy/meshgate.awx-hops@west", "spec.ingress.0.from", `[{podSelector: {matchLabels: {meshgate.io/gateway: meshgate}},
				namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: awx}}}, {podSelector: {matchLabels: {meshgate.io/hook: meshgate-test}},
				namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: awx}}}, {podSelector: {}}]`},
			{"RoleBinding/meshgate.awx@east", "subjects", "[{kind: ServiceAccount, name: meshgate, namespace: awx}]"},
			{"Role/meshgate", "rules", `[{apiGroups: [""], resources: [services], resourceNames: [meshgate], verbs: [list, watch]}]`},
			{"Deployment/meshgate", "spec.template.spec.volumes.3.secret", "{secretName: awx-receptor-ca, items: [{key: tls.crt, path: tls.crt}]}"},
			{"ServiceMonitor/meshgate", "metadata.labels.release", "prometheus"},
			{"Service/meshgate-metrics", "spec.ports.0.name", "metrics"},
			{"PrometheusRule/meshgate", "spec", readDeploy(t, "helm/meshgate/files/alerts.yaml")},
		}},
		"host port": {sets["k3s-hostport"], []expectation{
			{"DaemonSet/meshgate", container + "ports.0.hostPort", "443"},
			{"DaemonSet/meshgate", "spec.updateStrategy.rollingUpdate", "{maxSurge: 0, maxUnavailable: 1}"},
			{"Service/meshgate", "spec.externalTrafficPolicy", ""},
			{"PodDisruptionBudget/meshgate", "", ""},
		}},
		"node port": {"{service: {type: NodePort}, ports: {tls: {nodePort: 30443}}}", []expectation{
			{"Service/meshgate", "spec.ports.0.nodePort", "30443"},
			{"Service/meshgate", "spec.externalTrafficPolicy", "Local"},
		}},
		"all namespaces": {"kubernetes: {allNamespaces: true}", []expectation{
			{"ClusterRoleBinding/meshgate.awx", "roleRef.name", "meshgate.awx"},
			{"Role/meshgate", "", ""},
		}},
		"no cluster routes": {sets["relay"], []expectation{
			{"Deployment/meshgate", "spec.template.spec.automountServiceAccountToken", "false"},
			{"Role/meshgate", "", ""},
		}},
		"behind a Gateway": {sets["gateway-api"], []expectation{
			{"TLSRoute/meshgate", "spec.hostnames", "[mesh.example.com]"},
			{"TLSRoute/meshgate", "spec.rules", `[{backendRefs: [{group: "", kind: Service, name: meshgate, port: 443, weight: 1}]}]`},
		}},
		"a sidecar behind a Gateway": {sets["gateway-api-sidecar"], []expectation{
			{"TLSRoute/meshgate", "spec.rules.0.backendRefs.0.name", "meshgate-sidecar-mesh"},
			{"Service/meshgate-sidecar-mesh", "spec.selector", "{app.kubernetes.io/name: mesh}"},
		}},
		"resumable links": {sets["resumable"] + "hopNetworkPolicy: {enabled: true, hops: [mesh]}", []expectation{
			{"Service/meshgate-sidecar-mesh", "metadata.annotations", "{meshgate.io/sidecar-of: mesh}"},
			{"NetworkPolicy/meshgate", "spec.egress.0.ports.1.port", "8443"},
			{"NetworkPolicy/meshgate-hops", "spec.ingress.0.ports.1.port", "8443"},
		}},
		"a sidecar that the values do not name": {"{hopNetworkPolicy: {enabled: true, hops: [mesh]}, networkPolicy: {apiServerPorts: [443]}}", []expectation{
			{"NetworkPolicy/meshgate", "spec.egress.0.ports.1.port", "8443"},
			{"NetworkPolicy/meshgate-hops", "spec.ingress.0.ports.1.port", "8443"},
		}},
		"AWX through its Service": {sets["awx"], []expectation{
			{"NetworkPolicy/meshgate", "spec.egress.3.ports.0.port", "80"},
			{"NetworkPolicy/meshgate", "spec.egress.3.ports.1.port", "8052"},
			{"Deployment/meshgate", container + "volumeMounts.2", "{name: certs-awx, mountPath: /etc/meshgate/certs/awx, readOnly: true}"},
		}},
		"AWX by name": {"config: {AWX: {URL: awx.example.com, token_file: /token}}", []expectation{
			{"NetworkPolicy/meshgate", "spec.egress.3.ports.0.port", "443"},
		}},
		"AWX on a port": {"config: {awx: {url: 'HTTPS://[2001:db8::1]:8043/api/v2/', token_file: /token}}", []expectation{
			{"NetworkPolicy/meshgate", "spec.egress.3.ports.0.port", "8043"},
		}},
		"an omitted group": {"rbac: {omitGroups: [traefik.io]}", []expectation{
			{"Deployment/meshgate", container + "args.7", "--skip-api-group=traefik.io"},
		}},
		"one target port for an NLB": {sets["aws-nlb-tunnel"], []expectation{
			{"Deployment/meshgate", container + "ports.0.containerPort", "8443"},
			{"Deployment/meshgate", container + "ports.1.containerPort", "8443"},
		}},
		"a tag of digits": {"image: {repository: registry.example.com/mine, tag: 20260101}", []expectation{
			{"Deployment/meshgate", container + "image", "registry.example.com/mine:20260101"},
		}},
		"own spread": {"topologySpreadConstraints: [{topologyKey: rack, maxSkew: 2, whenUnsatisfiable: DoNotSchedule}]", []expectation{
			{"Deployment/meshgate", "spec.template.spec.topologySpreadConstraints", `[{topologyKey: rack, maxSkew: 2, whenUnsatisfiable: DoNotSchedule,
				labelSelector: {matchLabels: {meshgate.io/gateway: meshgate}}, matchLabelKeys: [pod-template-hash]}]`},
		}},
		"defaults removed": {"{config: null, affinity: null, podLabels: null, commonLabels: null, resources: null, livenessProbe: null}", []expectation{
			{"Deployment/meshgate", container + "resources", ""},
			{"Deployment/meshgate", container + "livenessProbe", ""},
		}},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			objects := render(t, c.values)
			for _, want := range c.want {
				objects[want.object].want(t, want.path, want.value)
			}
		})
	}
}

func TestConfigPassesThroughAndLeavesThePodsAlone(t *testing.T) {
	t.Parallel()
	const config = `{
  listeners: [{address: ":8443", accept_proxy_from: [10.0.0.0/8]}],
  routes: [{host: "*.example.com", backends: ["[2001:db8::1]:27199"], allow_from: 203.0.113.0/24}],
  timeouts: {drain: 2m30s, transfer_drain: 1m},
  limits: {max_connections: 10000000},
  x-note: "{{ not a template }}"}`
	before, after := render(t, ""), render(t, "config: "+config)
	parseField(t, after["ConfigMap/meshgate"].at("data").entries()["meshgate.yaml"].text("")).want(t, "", config)
	if before.pod(t).String() != after.pod(t).String() {
		t.Errorf("the pod template changed from\n%s\nto\n%s", before.pod(t), after.pod(t))
	}
	if strings.Contains(after.pod(t).String(), "subPath") {
		t.Error("the kubelet never updates a subPath mount")
	}
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	t.Parallel()
	for values, cause := range map[string]string{
		"replicas: 3":                                        "replicas",
		"tlsRoute: {enabled: true}":                          "tlsRoute.parentRefs",
		"config: {timeouts: {drain: 10 minutes}}":            "must be at least 610",
		"config: {timeouts: {transfer_drain: 5m}}":           "at least 335, or pods are killed before the end of config.timeouts.drain (25s) and config.timeouts.transfer_drain (5m)",
		"replicaCount: two":                                  "replicaCount",
		"service: {type: ExternalName}":                      "LoadBalancer",
		"service: {anotations: {}}":                          "anotations",
		"ports: {tls: {servicePort: 70000}}":                 "servicePort",
		"image: {repository: registry.example.com/a:1}":      "repository",
		"image: {tag: 1.10}":                                 "tag",
		"certificates: {relay: {}}":                          "secretName",
		"podLabels: {app.kubernetes.io/name: mesh}":          "a hop's Service selects",
		"kubernetes: {enabled: false}":                       "nothing to serve",
		"hopNetworkPolicy: {enabled: true}":                  "hopNetworkPolicy.hops",
		"ports: {tunnel: {enabled: true}}":                   "needs config.tunnel",
		"ports: {metrics: {containerPort: 8443}}":            "both have containerPort 8443/TCP",
		`config: {listeners: [{address: ":443"}]}`:           `must have the address ":8443"`,
		"config: {timeouts: {drain: 1h}}":                    "terminationGracePeriodSeconds must be at least 3610",
		"terminationGracePeriodSeconds: 25":                  "must be at least 35",
		"{kind: DaemonSet, autoscaling: {enabled: true}}":    "needs kind: Deployment",
		"autoscaling: {enabled: true, minReplicas: 9}":       "above autoscaling.maxReplicas",
		"kubernetes: {allNamespaces: true, namespaces: [a]}": "not both",
	} {
		t.Run(values, func(t *testing.T) {
			t.Parallel()
			result := template(t, values)
			if result.Code == 0 || !strings.Contains(result.Stderr, cause) {
				t.Errorf("want a refusal that says %q, got %v", cause, result)
			}
		})
	}
}

func TestReadmeNamesEveryValue(t *testing.T) {
	t.Parallel()
	readme := readDeploy(t, "helm/meshgate/README.md")
	for name := range parseField(t, readDeploy(t, "helm/meshgate/values.yaml")).entries() {
		if !strings.Contains(readme, "`"+name+"`") && !strings.Contains(readme, "`"+name+".") {
			t.Errorf("the chart's README does not describe %s", name)
		}
	}
}
