package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/pki"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

const (
	doctorNGINXPassthrough = `stream {
  map $ssl_preread_server_name $hop { mesh.example.com BACKEND; }
  server { listen INGRESS; ssl_preread on; proxy_pass $hop; }
}`
	doctorNGINXStreamTLS = `stream {
  server { listen INGRESS ssl; ssl_certificate CERT; ssl_certificate_key KEY; proxy_pass BACKEND; }
}`
	doctorNGINXReencrypt = `stream {
  server { listen INGRESS ssl; ssl_certificate CERT; ssl_certificate_key KEY; proxy_pass BACKEND; proxy_ssl on; }
}`
	doctorNGINXWeb = `http {
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  server {
    listen INGRESS ssl; ssl_certificate CERT; ssl_certificate_key KEY;
    location / {
      proxy_pass https://BACKEND; proxy_http_version 1.1;
      proxy_ssl_certificate CERT; proxy_ssl_certificate_key KEY;
      proxy_set_header Host $http_host; proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
    }
  }
}`
	doctorTraefikRoutes = `tcp:
  routers:
    mesh: {rule: "HostSNI(` + "`mesh.example.com`" + `)", service: hop, tls: {passthrough: %t}}
  services:
    hop: {loadBalancer: {servers: [{address: %q}]}}
`
)

// nginx makes the ingress a real NGINX, which has cert where it needs one.
func (p *doctorPath) nginx(block string, cert *pki.Leaf) {
	program, dir, files := testkit.Program(p.t, "nginx"), p.t.TempDir(), testkit.CertFiles(p.t, cert)
	p.ingress = testkit.FreeAddr(p.t)
	config := "daemon off; master_process off; pid nginx.pid; events {}\n" +
		strings.NewReplacer("INGRESS", p.ingress, "BACKEND", p.hop(), "CERT", files.Cert, "KEY", files.Key).Replace(block)
	if strings.HasPrefix(block, "stream") {
		config = doctorNGINXStreamModule(p.t, program) + config
	}
	testkit.Start(p.t, program, "-e", "stderr", "-p", dir, "-c", testkit.WriteFile(p.t, dir, "nginx.conf", config))
	testkit.WaitListening(p.t, p.ingress)
}

// doctorNGINXStreamModule returns the line that loads the module, unless it is built in.
func doctorNGINXStreamModule(t *testing.T, program string) string {
	if strings.Contains(testkit.RunCommand(t, process.Command([]string{program, "-V"}, nil)).Stderr, "--with-stream ") {
		return ""
	}
	modules, _ := filepath.Glob("/usr/lib*/nginx/modules/ngx_stream_module.so")
	if len(modules) == 0 {
		t.Skip("skipped: nginx has no stream module")
	}
	return "load_module " + modules[0] + ";\n"
}

func (p *doctorPath) traefik(passthrough bool) {
	program := testkit.Program(p.t, "traefik")
	routes := testkit.WriteFile(p.t, p.t.TempDir(), "routes.yaml", fmt.Sprintf(doctorTraefikRoutes, passthrough, p.hop()))
	p.ingress = testkit.FreeAddr(p.t)
	testkit.Start(p.t, program, "--global.checkNewVersion=false", "--global.sendAnonymousUsage=false",
		"--entryPoints.mesh.address="+p.ingress, "--providers.file.filename="+routes, "--providers.providersThrottleDuration=10ms")
	// It listens before it has its routes. Only the route leads to the hop.
	testkit.Eventually(p.t, "Traefik to load its routes", func() bool {
		config := p.nodeCert.ClientConfig(doctorHost)
		config.InsecureSkipVerify = true
		link, err := testkit.Peer{Address: p.ingress, Host: doctorHost, TLS: config}.Dial()
		if err != nil {
			return !passthrough && strings.HasSuffix(err.Error(), ": 400 Bad Request")
		}
		link.Close()
		return true
	})
}

func TestDoctorThroughNGINX(t *testing.T) {
	t.Parallel()
	passthrough := func(p *doctorPath) { p.nginx(doctorNGINXPassthrough, p.hopCert) }
	runDoctorCases(t, map[string]doctorCase{
		"passthrough": {spoil: passthrough, cause: `"hop"`},
		"unknown SNI": {func(p *doctorPath) {
			passthrough(p)
			p.host = "typo.example.com"
		}, "sni_route", "no route for the SNI typo.example.com", "this name"},
		"by IP": {func(p *doctorPath) {
			passthrough(p)
			p.host = "127.0.0.1"
		}, "sni_route", "no SNI", "by name"},
		"terminated with a public certificate": {func(p *doctorPath) {
			p.nginx(doctorNGINXWeb, testkit.NewCA(p.t, "public CA").Issue(pki.Request{CommonName: doctorHost, Hosts: []string{doctorHost}}))
		}, "tls_passthrough", `terminated by the web server "nginx`, "ssl_preread"},
		"terminated with the hop's certificate": {func(p *doctorPath) { p.nginx(doctorNGINXWeb, p.hopCert) },
			"tls_passthrough", `terminated by the web server "nginx`, "ssl_preread"},
		"terminated in a stream block": {func(p *doctorPath) { p.nginx(doctorNGINXStreamTLS, p.hopCert) },
			"tls_passthrough", "terminated by a proxy", "passthrough"},
		"terminated and encrypted again": {func(p *doctorPath) { p.nginx(doctorNGINXReencrypt, p.hopCert) },
			"tls_passthrough", "terminated by a proxy", "passthrough"},
	})
}

func TestDoctorThroughTraefik(t *testing.T) {
	t.Parallel()
	path := newDoctorPath(t)
	path.traefik(true)
	doctorHealthy.check(t, path.args()...)
	path.host = "typo.example.com"
	doctorCase{step: "sni_route", cause: "Traefik answered with its default certificate"}.check(t, path.args()...)

	path.host = doctorHost
	path.traefik(false)
	doctorCase{step: "tls_passthrough", cause: "terminated by Traefik", fix: "tls.passthrough"}.check(t, path.args()...)
}
