package deploy

import (
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
)

// The rendering must refuse a config exactly when meshgate would, and name the key.
func TestRenderingJudgesTheConfigAsMeshgateDoes(t *testing.T) {
	t.Parallel()
	route := func(keys string) string { return "routes: [{host: a.test, backends: hop, " + keys + "}]" }
	for config, key := range map[string]string{
		`{Timeouts: {BACKEND_WAIT: 0, drain: "1.5 Minutes", dial: 1m 30s, hello: 500ms, idle: 1d}, limits: {max_connections: "10,000"}, x-note: [1]}`:                "",
		`{limits: {max_connections: 1000000, max_buffer_memory: 1.5 Gi}, listeners: [8443, "*:1", {address: "[::1]:2", protocol: WS, trust_forwarded_from: "::1"}]}`: "",
		`routes: {host: "wss://A.test.:443/", backends: [[a_b, "10.0.0.1:1"], "c, [::1]:2; tls://d:3", "fe80::1"], balance: Least-Connections}`:                      "",
		`routes: [[{host: "*", backends: a}], {host: "*.a.test", backends: a, send_proxy: 2}, {host: "2001:db8::1", backends: a, send_proxy: off}]`:                  "",
		route(`allow_from: ["10.0.0.1/8 192.0.2.255", "::ffff:10.0.0.0/104", "[::1]"]`):                                                                              "",
		`{nodes: [berlin, {name: Berlin, from: 10.0.0.1}], Listeners: [{Address: 8443}]}`:                                                                            "",

		"awx: {url: awx.test}":                                           "config.awx.token_file",
		"awx: {url: awx.test, token_file: awx.token}":                    "config.awx.token_file",
		"listeners: [{address: 8443, congestion_control: System}]":       "",
		"listeners: [{address: 8443, congestion_control: 'a b'}]":        "config.listeners[0].congestion_control",
		"nodes: [a, {name: a}]":                                          "config.nodes[1].name",
		"listeners: [8443, '0.0.0.0:8443']":                              "config.listeners[1].address",
		"listeners: [{address: 8443, trust_forwarded_from: '::1'}]":      "config.listeners[0].trust_forwarded_from",
		route("}, {host: 'wss://a.test:443', backends: hop"):             "config.routes[1].host",
		route("relay: {allow_unauthenticated: true, cert: /etc/passwd}"): "config.routes[0].relay.key",
		route("mesh: false, relay: {allow_unauthenticated: true}"):       "config.routes[0].mesh",
		"timeouts: {unresponsive: 500ms}":                                "config.timeouts.unresponsive",
		"limits: {max_buffer_memory: 512KiB}":                            "config.limits.max_buffer_memory",
		"routes: [{host: a.test, backends: 'hop:0'}]":                    "config.routes[0].backends",
		"timeouts: {backend_wiat: 60s}":                                  "config.timeouts.backend_wiat",
		"timeout: {drain: 1s}":                                           "config.timeout",
		"timeouts: {drain: 60}":                                          "config.timeouts.drain",
		"timeouts: {drain: soon}":                                        "config.timeouts.drain",
		"timeouts: {drain: -1s}":                                         "config.timeouts.drain",
		"timeouts: {drain: [1s]}":                                        "config.timeouts.drain",
		"timeouts: {dial: 0s}":                                           "config.timeouts.dial",
		"timeouts: {dial: 1s, Dial: 2s}":                                 "config.timeouts.dial",
		"limits: {max_connections: 1.5}":                                 "config.limits.max_connections",
		"limits: {max_buffer_memory: 256}":                               "config.limits.max_buffer_memory",
		"limits: 5":                                                      "config.limits",
		"listeners: [8443, 70000]":                                       "config.listeners[1].address",
		"listeners: [{address: 8443, protocol: udp}]":                    "config.listeners[0].protocol",
		"routes: [a.test]":                                               "config.routes[0]",
		"routes: [{host: a.test}]":                                       "config.routes[0].backends",
		"routes: [{host: a.test, backend: hop}]":                         "config.routes[0].backend",
		"routes: [{host: a.test, backends: []}]":                         "config.routes[0].backends",
		"routes: [{host: a.test, backends: 'hop:99999'}]":                "config.routes[0].backends",
		"routes: [{host: not a host, backends: hop}]":                    "config.routes[0].host",
		route("}, {host: A.test, backends: hop"):                         "config.routes[1].host",
		route("allow_from: []"):                                          "config.routes[0].allow_from",
		route("allow_from: 10.0.0.300"):                                  "config.routes[0].allow_from",
		route("allow_from: 10.0.0.0/33"):                                 "config.routes[0].allow_from",
		route("balance: random"):                                         "config.routes[0].balance",
		route("relay: {allow_node: a}"):                                  "config.routes[0].relay.allow_node",
		route("relay: {allow_nodes: a}"):                                 "config.routes[0].relay.cert",
		"tunnel: {cert: /etc/meshgate/certs/none/tls.crt}":               "config.tunnel.cert",
	} {
		t.Run(config, func(t *testing.T) {
			t.Parallel()
			rendered := template(t, "config:\n  "+config)
			if (rendered.Code == 0) != (key == "") || !strings.Contains(rendered.Stderr, key) {
				t.Errorf("want a refusal of %q: %v", key, rendered)
			}
			checked := testkit.Run(t, "check", "--config", testkit.WriteFile(t, testkit.ShortDir(t), "meshgate.yaml", config))
			if (checked.Code == 0) != (key == "") {
				t.Errorf("meshgate disagrees: %v", checked)
			}
		})
	}
}

func TestTheChartReadsTheConfigHoweverItIsWritten(t *testing.T) {
	t.Parallel()
	const values = `config: {Listeners: [8443, 8445], Routes: [{Host: a.test, Backends: "a:1001, [::1]:1002 2001:db8::7"}]}`
	objects := render(t, values)
	config := objects["ConfigMap/meshgate"].at("data").entries()["meshgate.yaml"].text("")
	if strings.Contains(config, "Listeners") {
		t.Errorf("the listeners are given twice:\n%s", config)
	}
	objects["NetworkPolicy/meshgate"].want(t, "spec.egress.0.ports",
		"[{port: 27199, protocol: TCP}, {port: 1001, protocol: TCP}, {port: 1002, protocol: TCP}, {port: 8443, protocol: TCP}]")
}

func TestNLBExamplesOutlastTheDrain(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"aws-nlb", "aws-nlb-tunnel"} {
		objects := render(t, example(t, name))
		grace := objects.pod(t).text("spec.terminationGracePeriodSeconds")
		annotations := objects["Service/meshgate"].at("metadata.annotations").entries()
		testkit.WantText(t, annotations["service.beta.kubernetes.io/aws-load-balancer-target-group-attributes"].text(""),
			"deregistration_delay.connection_termination.enabled=false", "deregistration_delay.timeout_seconds="+grace,
			"unhealthy.connection_termination.enabled=false", "unhealthy.draining_interval_seconds="+grace)
	}
}

func TestTransferDrainFitsTheGracePeriod(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"":                                  "",
		"terminationGracePeriodSeconds: 60": "{transfer_drain: 25s}",
		"terminationGracePeriodSeconds: 35": "{transfer_drain: 0s}",
		"{terminationGracePeriodSeconds: 10, config: {timeouts: {drain: 500ms}}}":                "{drain: 500ms, transfer_drain: 0s}",
		"config: {Timeouts: {Drain: 2 min}}":                                                     "{drain: 2 min, transfer_drain: 170s}",
		"config: {timeouts: {transfer_drain: 265s}}":                                             "{transfer_drain: 265s}",
		"{terminationGracePeriodSeconds: 10, config: {timeouts: {drain: 0, transfer_drain: 0}}}": "{drain: 0, transfer_drain: 0}",
	} {
		config := render(t, values)["ConfigMap/meshgate"].at("data").entries()["meshgate.yaml"].text("")
		parseField(t, config).want(t, "timeouts", want)
	}
}

func TestPodsKnowWhetherTheyHaveASuccessor(t *testing.T) {
	t.Parallel()
	const successor, alone = "MESHGATE_SUCCESSOR", "MESHGATE_KEEP_ACCEPTING"
	for values, want := range map[string]string{
		"":                                 successor,
		"replicaCount: 1":                  successor,
		"ports: {tls: {hostPort: 443}}":    alone,
		"updateStrategy: {type: Recreate}": alone,
		"kind: DaemonSet":                  alone,
		"{kind: DaemonSet, updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}}": successor,
	} {
		if got := render(t, values).pod(t).text("spec.containers.0.env.1.name"); got != want {
			t.Errorf("%q gives %s, want %s", values, got, want)
		}
	}
}
