package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/kubetest"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

type checkRoute struct {
	Host, Source string
	Backends     []string
}

func checkJSON(t *testing.T, env []string, args ...string) (routes []checkRoute, warnings string) {
	t.Helper()
	result := testkit.RunEnv(t, env, append([]string{"check", "--json"}, args...)...)
	var report struct {
		Routes   []checkRoute
		Warnings []string
	}
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil || result.Code != 0 || result.Stderr != "" {
		t.Fatalf("%v: %v", err, result)
	}
	return report.Routes, strings.Join(report.Warnings, "\n")
}

func checkFile(t *testing.T, format string, args ...any) string {
	return testkit.WriteFile(t, t.TempDir(), "gate.yaml", fmt.Sprintf(format, args...))
}

func checkFails(t *testing.T, result testkit.Result, code int, want string) {
	t.Helper()
	if result.Code != code || result.Stdout != "" || !strings.Contains(result.Stderr, want) {
		t.Errorf("want exit code %d and an error with %q, got %v", code, want, result)
	}
}

func TestCheckPrintsRoutesAndBindsNothing(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	file := checkFile(t, "\ufefflisteners: %s\r\nroutes: {host: 'wss://Mesh.Example.com:443', backends: hop}\r\ntimeouts: {idle: 5s}\r\n", taken.Addr())

	result := testkit.Run(t, "check", "--config", file, "--metrics-listen", taken.Addr().String())
	printed := strings.Join(strings.Fields(result.Stdout), " ")
	if result.Code != 0 || !strings.Contains(printed, "mesh.example.com passthrough hop:27199 file") {
		t.Errorf("the route is not shown: %v", result)
	}
	if !strings.Contains(result.Stderr, "warning: "+file+":3: timeouts.idle") {
		t.Errorf("no warning of the short idle timeout: %v", result)
	}
}

func TestCheckMergesTheEnvironmentWithTheFile(t *testing.T) {
	t.Parallel()
	routes, warnings := checkJSON(t, []string{
		"MESHGATE_CONFIG=" + checkFile(t, "routes: [{host: a, backends: file}, {host: b, backends: file}]"),
		"MESHGATE_ROUTE=b=env",
		"MESHGATE_PORT=tcp://127.0.0.1:443",
	})
	want := []checkRoute{{"a", "file", []string{"file:27199"}}, {"b", "flag", []string{"env:27199"}}}
	if !reflect.DeepEqual(routes, want) || !strings.Contains(warnings, "route b (file) is not used") {
		t.Errorf("got %v with warnings %q, want %v", routes, warnings, want)
	}
}

func TestCheckAndServeRefuseAMistakeAlike(t *testing.T) {
	t.Parallel()
	file := checkFile(t, "routes:\n  - host: a\n    backend: hop\n")
	for _, command := range []string{"check", "serve"} {
		checkFails(t, testkit.Run(t, command, "--listen", "127.0.0.1:0", "--config", file), 2, file+":3: routes[0]: unknown key")
	}
	checkFails(t, testkit.RunEnv(t, []string{"MESHGATE_LOG_LEVEL=loud"}, "check"), 2, "MESHGATE_LOG_LEVEL")
}

func TestCheckLoadsCertificates(t *testing.T) {
	t.Parallel()
	ca := testkit.NewCA(t, "mesh")
	expiring := testkit.CertFiles(t, ca.Issue(pki.Request{NodeIDs: []string{"gate"}, NotAfter: time.Now().Add(time.Hour)}))
	other := testkit.CertFiles(t, ca.Node("other"))
	for _, block := range []string{"routes: {host: a, backends: hop, relay: {%s}}", "tunnel: {%s}"} {
		files := func(key string) string {
			return checkFile(t, block, fmt.Sprintf("cert: %q, key: %q, client_ca: %q", expiring.Cert, key, expiring.CA))
		}
		if _, warnings := checkJSON(t, nil, "--config", files(expiring.Key)); !strings.Contains(warnings, "expires soon") {
			t.Errorf("no warning of the expiry in %q", warnings)
		}
		checkFails(t, testkit.Run(t, "check", "--config", files(other.Key)), 2, other.Key)
	}
}

func TestCheckReadsTheCluster(t *testing.T) {
	t.Parallel()
	checkFails(t, testkit.Run(t, "check", "--kubernetes", "--kubeconfig", checkFile(t, "[")), 2, "gate.yaml")

	cluster := kubetest.Start(t)
	cluster.CreateNamespace(t, "awx")
	cluster.Apply(t, "awx", `
apiVersion: v1
kind: Service
metadata: {name: hop}
spec: {ports: [{port: 27199}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: hop, labels: {kubernetes.io/service-name: hop}}
addressType: IPv4
ports: [{port: 27199}]
endpoints: [{addresses: [198.51.100.7]}] # Nothing dials it.
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: mesh}
spec:
  ingressClassName: meshgate
  rules:
    - host: mesh.example.com
      http:
        paths: [{path: /, pathType: Prefix, backend: {service: {name: hop, port: {number: 27199}}}}]
`)
	args := []string{"--kubernetes", "--kubeconfig", cluster.Kubeconfig, "--namespace", "awx"}
	routes, _ := checkJSON(t, nil, args...)
	if len(routes) != 1 || routes[0].Host != "mesh.example.com" || routes[0].Source != "Ingress awx/mesh" || len(routes[0].Backends) != 1 {
		t.Fatalf("got %v, want the Ingress's route", routes)
	}

	files := testkit.CertFiles(t, testkit.NewCA(t, "mesh").Node("gate"))
	relay := checkFile(t, "routes: {host: a, backends: %q, relay: {cert: %q, key: %q, client_ca: %q}}", routes[0].Backends[0], files.Cert, files.Key, files.CA)
	if _, warnings := checkJSON(t, nil, append(args, "--config", relay)...); !strings.Contains(warnings, "passthrough route mesh.example.com (Ingress awx/mesh) reaches") {
		t.Errorf("no warning of the way around the relay in %q", warnings)
	}

	cluster.StopAPIServer()
	checkFails(t, testkit.Run(t, append([]string{"check"}, args...)...), 1, "list ")
}
