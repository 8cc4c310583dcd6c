package config

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

func parseFlags(args ...string) (*Flags, error) {
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	set.SetOutput(io.Discard)
	flags := BindFlags(set)
	if err := set.Parse(args); err != nil {
		return nil, err
	}
	return flags, ApplyEnv(set)
}

// load takes the config file's text, if there is to be a file, and the flags.
func load(t *testing.T, file string, args ...string) (*Settings, error) {
	if file != "" {
		path := configPath(t)
		writeFile(t, path, file)
		args = append(args, "--config", path)
	}
	flags, err := parseFlags(args...)
	if err != nil {
		return nil, err
	}
	return Load(flags)
}

func summary(s *Settings) (routes []string) {
	for _, route := range s.Proxy.Routes {
		routes = append(routes, fmt.Sprintf("%s=%s (%s)", route.Host, strings.Join(route.Backends, ","), route.Source))
	}
	return routes
}

func TestSidecarDefault(t *testing.T) {
	s := must.Get(load(t, ""))
	equal(t, summary(s), []string{"*=127.0.0.1:27199 (default)"})
	equal(t, s.Proxy.Listeners, []proxy.Listener{{Address: ":443"}})
	equal(t, s.Proxy.Timeouts, proxy.DefaultTimeouts())
	equal(t, summary(must.Get(load(t, "", "--kubernetes"))), nil)
	equal(t, summary(must.Get(load(t, "routes: []"))), nil)
}

func TestFileCutShortAfterRoutesIsNotAnEmptyTable(t *testing.T) {
	_, err := load(t, "listeners: 443\nroutes:\n")
	mentions(t, fmt.Sprint(err), `gate.yaml:2: routes: nothing follows...write "routes: []"`)
	equal(t, summary(must.Get(load(t, "routes:\n", "--route", "a=b"))), []string{"a=b:27199 (flag)"})
}

func TestAReloadDropsEveryRouteOnlyWhenToldTo(t *testing.T) {
	reload := func(file string, args ...string) error {
		path := configPath(t)
		writeFile(t, path, file)
		_, err := Reload(must.Get(parseFlags(append(args, "--config", path)...)))
		return err
	}
	for _, file := range []string{"{}", "listeners: 443\n"} {
		mentions(t, fmt.Sprint(reload(file)), `gate.yaml: the key "routes" is missing...write "routes: []"`)
		equal(t, reload(file, "--route", "a=b"), nil)
		equal(t, reload(file, "--kubernetes"), nil)
	}
	equal(t, reload("routes: []"), nil)
}

func TestRoutesAddUpAndFlagBeatsFileBeatsCluster(t *testing.T) {
	local := must.Get(load(t, oneRelay+"  - {host: b.example, backends: file}\n", "--route", "A.example=flag"))
	merged := local.WithClusterRoutes([]ClusterRoute{
		{Route: proxy.Route{Host: "b.example", Backends: []string{"cluster:1"}, Source: "Ingress awx/b"}},
		{Route: proxy.Route{Host: "c.example", Backends: []string{"cluster:1"}, Source: "Ingress awx/c"}},
	})
	equal(t, summary(merged), []string{"a.example=flag:27199 (flag)", "b.example=file:27199 (file)", "c.example=cluster:1 (Ingress awx/c)"})
	equal(t, len(merged.Relays), 0)
	mentions(t, strings.Join(merged.Warnings, "\n"), "a.example (file) is not used...b.example (Ingress awx/b) is not used")
	equal(t, len(local.Proxy.Routes), 2)
	equal(t, len(local.Warnings), 1)
}

func TestListenReplacesTheFilesListeners(t *testing.T) {
	s := must.Get(load(t, "listeners: [{address: 443, accept_proxy_from: 10.0.0.0/8}, 444]\n"+oneRoute, "--listen", "445", "--listen", ":443"))
	equal(t, s.Proxy.Listeners, []proxy.Listener{{Address: ":445"}, {Address: ":443", AcceptProxyFrom: networks("10.0.0.0/8")}})
	mentions(t, strings.Join(s.Warnings, "\n"), "listener on :444 is not used")
}

func TestEnvironment(t *testing.T) {
	for name, value := range map[string]string{
		"MESHGATE_ROUTE":          "a = b, c:1,d=e\n*.f=[::1]:3;g=h",
		"MESHGATE_LISTEN":         ":1, :2",
		"MESHGATE_LOG_LEVEL":      "WARNING",
		"MESHGATE_LOG_FORMAT":     "json",
		"MESHGATE_STATUS_PAGE":    "yes",
		"MESHGATE_METRICS_LISTEN": "9090",
		"MESHGATE_INGRESS_CLASS":  "nginx,other",
		"MESHGATE_ENGINE":         "",
		// Kubernetes sets these for Services named meshgate and meshgate-metrics.
		"MESHGATE_PORT":                 "tcp://10.0.0.1:443",
		"MESHGATE_PORT_443_TCP_ADDR":    "10.0.0.1",
		"MESHGATE_SERVICE_HOST":         "10.0.0.1",
		"MESHGATE_SERVICE_PORT":         "443",
		"MESHGATE_METRICS_PORT":         "tcp://10.0.0.2:9090",
		"MESHGATE_METRICS_SERVICE_HOST": "10.0.0.2",
	} {
		t.Setenv(name, value)
	}
	flags := must.Get(parseFlags("--log-format", "text"))
	equal(t, flags, &Flags{
		Listen: []string{":1", ":2"}, Routes: []string{"a=b,c:1", "d=e", "*.f=[::1]:3", "g=h"}, MetricsListen: ":9090", StatusPage: true,
		LogFormat: "text", LogLevel: "warn", Engine: "auto", IngressClasses: []string{"nginx", "other"},
	})
	equal(t, must.Get(Load(flags)).Warnings, nil)
	equal(t, must.Get(parseFlags("--route", "x=y")).Routes, []string{"x=y"})
	equal(t, must.Get(load(t, "listeners: 443")).Proxy.Listeners, []proxy.Listener{{Address: ":1"}, {Address: ":2"}})

	t.Setenv("MESHGATE_ROUTES", "a=b")
	equal(t, must.Get(Load(flags)).Warnings, []string{`the variable "MESHGATE_ROUTES" is ignored; did you mean MESHGATE_ROUTE?`})
	t.Setenv("MESHGATE_KUBERNETES", "maybe")
	_, err := parseFlags()
	mentions(t, fmt.Sprint(err), `MESHGATE_KUBERNETES: "maybe" is neither true nor false`)
}

func TestAScopeFlagBeatsTheOtherOnesVariable(t *testing.T) {
	t.Setenv("MESHGATE_NAMESPACE", "awx")
	t.Setenv("MESHGATE_ALL_NAMESPACES", "true")
	equal(t, must.Get(parseFlags("--all-namespaces")).Namespaces, nil)
	equal(t, must.Get(parseFlags("--namespace", "lab")).AllNamespaces, false)
}

func TestBadFlags(t *testing.T) {
	for args, want := range map[string]string{
		"--route a":                          `--route "a": write it as HOST=BACKEND`,
		"--route a=":                         "write it as HOST=BACKEND",
		"--route =b":                         "the name is empty",
		"--route a=b:0":                      "the port must be",
		"--route a=b --route A=c":            "host a is given twice",
		"--config=":                          `"--config" flag: it is empty`,
		"--route=":                           "it is empty",
		"--listen 1 --listen :1":             ":1 is taken",
		"--listen 0.0.0.0:1 --listen [::]:1": "serves both IPv4 and IPv6",
		"--listen [::1]:1 --listen [::]:1":   "[::]:1 is taken by the listener on [::1]:1",
		"--listen :70000":                    "--listen: ...the port must be",
		"--metrics-listen nowhere":           "write it as :port",
		"--log-level loud":                   "not one of debug, info, warn or error",
		"--status-page":                      "needs --metrics-listen",
		"--namespace a --all-namespaces":     "not both",
		"--publish-service gate":             "NAMESPACE/NAME",
	} {
		_, err := load(t, "", strings.Fields(args)...)
		mentions(t, fmt.Sprint(err), want)
	}
}

func TestWarnings(t *testing.T) {
	equal(t, must.Get(load(t, "", "--metrics-listen", "127.0.0.1:443")).Warnings,
		[]string{"--metrics-listen cannot be bound: 127.0.0.1:443 is taken by the listener on :443"})
	equal(t, must.Get(load(t, oneRelay+"timeouts: {idle: 30s}")).Warnings, nil)
	for _, tc := range []struct{ file, want string }{
		{oneRoute + "timeouts: {idle: 29s}", "gate.yaml:4: timeouts.idle: 29s is under 30s"},
		{"routes: []", "has no routes"},
		{oneRelay + "  - {host: b.example, backends: \"HOP:27199\"}", "passthrough route b.example (file) reaches hop:27199, a backend of relay route a.example"},
		{wsFirst + oneRelay, "the ws listener on :80 reaches no route"},
		{wsFirst + oneRelay + "      allow_unauthenticated: true", "reach this route without the certificate"},
		{openRelay + "      allow_unauthenticated: true", "the system's CAs"},
		{openRelay + "      allow_unauthenticated: true\n      backend_protocol: ws\n      deny_nodes: x", "can claim any node ID"},
		{oneRelay + "      backend_protocol: tcp\n      backend_ca: ca.crt", "backend_ca: it is not used"},
		{oneRoute + "    allow_from: 10.1.2.3/8", "10.1.2.3/8 stands for the whole network 10.0.0.0/8"},
		{oneRoute + "listeners: {address: 443, accept_proxy_from: 0.0.0.0/0}", "every source is trusted"},
	} {
		warnings := must.Get(load(t, tc.file)).Warnings
		equal(t, len(warnings), 1)
		mentions(t, strings.Join(warnings, "\n"), tc.want)
	}
}

func TestClusterRoutesAroundARelayAreWarnedOfWithinBounds(t *testing.T) {
	var routes []ClusterRoute
	for i := range maxWarnings + 7 {
		routes = append(routes, ClusterRoute{Route: proxy.Route{Host: fmt.Sprint("h", i), Backends: []string{"hop:27199"}, Source: "Ingress awx/x"}})
	}
	warnings := must.Get(load(t, oneRelay)).WithClusterRoutes(routes).Warnings
	mentions(t, warnings[0], "passthrough route h0 (Ingress awx/x) reaches hop:27199")
	equal(t, warnings[maxWarnings:], []string{"and 7 more warnings"})
}

func TestNoClusterRouteLeadsAroundARelaysNodeRules(t *testing.T) {
	toService := func(host string) ClusterRoute {
		return ClusterRoute{proxy.Route{Host: host, Backends: []string{"10.0.0.1:27199"}, Source: "AWXMeshIngress awx/mesh"}, []string{"mesh.awx.svc", "mesh.awx", "mesh"}}
	}
	for backend, want := range map[string]int{
		"mesh": 1, "mesh.awx": 1, "mesh.awx.svc": 1, "mesh.awx.svc.cluster.local.": 1, "mesh.other": 0, "mesh.awx.example": 0,
	} {
		file := strings.Replace(oneRelay, "hop", backend, 1)
		local := must.Get(load(t, file, "--route", "overridden.example=elsewhere"))
		warnings := local.WithClusterRoutes([]ClusterRoute{toService("203.0.113.7"), toService("overridden.example")}).Warnings
		if got := strings.Count(strings.Join(warnings, "\n"), "bypass"); got != want {
			t.Errorf("a relay to %s draws %q, want %d about a bypass", backend, warnings, want)
		}

		for _, rule := range []string{"allow_nodes", "deny_nodes"} {
			merged := must.Get(load(t, file+"      "+rule+": exec-1\n")).WithClusterRoutes([]ClusterRoute{toService("203.0.113.7")})
			if len(merged.Proxy.Routes) != 2-want || strings.Count(strings.Join(merged.Warnings, "\n"), "around the node rules") != want {
				t.Errorf("a relay to %s with %s leaves the routes %v, and warns %q", backend, rule, merged.Proxy.Routes, merged.Warnings)
			}
		}
	}
}

func TestAnEmptyLogFlagIsItsDefault(t *testing.T) {
	flags := must.Get(parseFlags("--log-level", "", "--log-format="))
	equal(t, []string{flags.LogLevel, flags.LogFormat}, []string{"info", "text"})
}
