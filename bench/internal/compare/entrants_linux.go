package compare

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/meshgate/meshgate/internal/testkit/mirror"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

// The entrants whose goals name them.
const (
	haproxyBBR = "HAProxy, `cc bbr`"
	relay      = "The relay"
	nginxRelay = "NGINX, ending TLS"
	tunnel     = "`meshgate connect`"
	overTLS    = "`tls`"
	overQUIC   = "`quic`"
)

// anyName, as a field's server name, takes the peers that dial an IP address too.
const anyName = "*"

var loopback = netip.MustParseAddr("127.0.0.1")

// field makes the entrants that lead to one backend. All have their lines for each connection off.
type field struct {
	*trial
	serverName string
	backend    netip.AddrPort
	// ca signs for the entrants that end TLS, and path, if set, lies between each entrant and its peers.
	ca   *pki.CA
	path *mirror.Mirror
}

// entrant takes a function that returns the program's arguments.
func (f field) entrant(name, program string, prepare func(*instance) ([]string, error)) entrant {
	command := func(in *instance) ([]string, error) {
		args, err := prepare(in)
		return append([]string{f.builds[program].path}, args...), err
	}
	return entrant{name, program, func() (*instance, error) {
		if f.path == nil {
			return f.launch(loopback, command)
		}
		in, err := f.launch(f.path.Own, command)
		if err == nil {
			in.addr = netip.AddrPortFrom(f.path.Far, in.addr.Port())
		}
		return in, err
	}}
}

// certified is entrant for a proxy that needs a certificate from the mesh's CA.
func (f field) certified(name, program string, prepare func(*instance, pki.Files) ([]string, error)) entrant {
	return f.entrant(name, program, func(in *instance) ([]string, error) {
		leaf, err := f.ca.Node("gateway", "localhost", strings.ReplaceAll(f.serverName, anyName, "localhost"))
		if err != nil {
			return nil, err
		}
		files, err := leaf.WriteFiles(in.dir, "gateway")
		if err == nil {
			err = os.Chmod(files.Key, 0o644) // for a proxy that runs unprivileged
		}
		if err != nil {
			return nil, err
		}
		return prepare(in, files)
	})
}

// serve returns meshgate's arguments, with more keys for its route and for its file.
func (f field) serve(in *instance, routeKeys, fileKeys string) ([]string, error) {
	config, err := in.writeFile("meshgate.yaml",
		fmt.Sprintf("routes:\n- host: %q\n  backends: [%q]\n  %s\n%s\n", f.serverName, f.backend, routeKeys, fileKeys))
	return []string{
		"--config", config, "--listen", in.addr.String(),
		"--metrics-listen", "127.0.0.1:0", "--control-socket", in.controlSocket(), "--log-level", "warn",
	}, err
}

func (f field) meshgate(routeKeys ...string) entrant {
	return f.entrant(meshgate, meshgate, func(in *instance) ([]string, error) { return f.serve(in, strings.Join(routeKeys, "\n  "), "") })
}

func (f field) relay(name string) entrant {
	return f.certified(name, meshgate, func(in *instance, files pki.Files) ([]string, error) {
		const keys = "relay: {cert: %q, key: %q, client_ca: %q, backend_server_name: %s}"
		return f.serve(in, fmt.Sprintf(keys, files.Cert, files.Key, files.CA, f.serverName), "")
	})
}

// tunnel is the site end, with a gateway of its own.
func (f field) tunnel(name, transport string) entrant {
	gateway := f.certified(name, meshgate, func(in *instance, files pki.Files) ([]string, error) {
		return f.serve(in, "", fmt.Sprintf("tunnel: {address: %q, cert: %q, key: %q, client_ca: %q}", in.addr, files.Cert, files.Key, files.CA))
	})
	f.path = nil
	return entrant{name, meshgate, func() (*instance, error) {
		far, err := gateway.start()
		if err != nil {
			return nil, err
		}
		site, err := f.certified(name, meshgate, func(in *instance, files pki.Files) ([]string, error) {
			return []string{
				"connect", "--gateway", far.addr.String(), "--listen", in.addr.String(), "--transport", transport,
				"--server-name", "localhost", "--ca", files.CA, "--cert", files.Cert, "--key", files.Key, "--control-socket", in.controlSocket(),
			}, nil
		}).start()
		if err != nil {
			far.stop()
			return nil, err
		}
		site.far = far
		if err := site.waitFor("open a tunnel", func() bool { return strings.Contains(site.process.Log(), "tunnel opened") }); err != nil {
			site.stop()
			return nil, err
		}
		return site, nil
	}}
}

// mostLinks is the most that any workload keeps open.
func (f field) mostLinks() int { return max(f.idle, replayedNodes) }

// nginxArgs runs NGINX as one process, with this as its stream block.
func (f field) nginxArgs(in *instance, stream string) ([]string, error) {
	config, err := in.writeFile("nginx.conf", fmt.Sprintf(`%s
daemon off;
master_process off;
pid %s/nginx.pid;
error_log stderr crit;
events { worker_connections %d; }
stream {
  %s
}
`, f.builds[nginx].streamModule(), in.dir, 2*f.mostLinks()+2000, stream))
	return []string{"-e", "stderr", "-p", in.dir, "-c", config}, err
}

func (f field) nginx() entrant {
	return f.entrant(nginx, nginx, func(in *instance) ([]string, error) {
		return f.nginxArgs(in, fmt.Sprintf(`upstream hop { server %s; }
  map $ssl_preread_server_name $route { %s hop; }
  server {
    listen %s reuseport backlog=4096;
    ssl_preread on;
    proxy_pass $route;
    proxy_half_close on;
  }`, f.backend, strings.ReplaceAll(f.serverName, anyName, "default"), in.addr))
	})
}

// nginxRelay uses the stream module, which spares it the HTTP proxy's work and memory.
func (f field) nginxRelay(name, bufferSize string) entrant {
	return f.certified(name, nginx, func(in *instance, files pki.Files) ([]string, error) {
		return f.nginxArgs(in, fmt.Sprintf(`server {
    listen %[1]s ssl reuseport backlog=4096;
    ssl_protocols TLSv1.3;
    ssl_certificate %[2]s;
    ssl_certificate_key %[3]s;
    ssl_client_certificate %[4]s;
    ssl_verify_client on;
    proxy_pass %[5]s;
    proxy_buffer_size %[6]s;
    proxy_ssl on;
    proxy_ssl_protocols TLSv1.3;
    proxy_ssl_certificate %[2]s;
    proxy_ssl_certificate_key %[3]s;
    proxy_ssl_trusted_certificate %[4]s;
    proxy_ssl_verify on;
    proxy_ssl_name %[7]s;
  }`, in.addr, files.Cert, files.Key, files.CA, f.backend, bufferSize, f.serverName))
	})
}

// haproxyTuning is what a setting adds to each section.
type haproxyTuning struct{ name, global, defaults, bind string }

const splicing = "option splice-request\n  option splice-response"

var (
	untuned    = haproxyTuning{}
	spliced    = haproxyTuning{name: "HAProxy, splicing", defaults: splicing}
	largePipes = haproxyTuning{name: "HAProxy, 1 MiB pipes", global: "tune.pipesize 1048576", defaults: splicing}
	lowLatency = haproxyTuning{name: "HAProxy, low latency", global: "tune.sched.low-latency on\n  tune.runqueue-depth 10"}
	withBBR    = haproxyTuning{name: haproxyBBR, bind: "cc bbr"}
)

func (f field) haproxy(tuning haproxyTuning) entrant {
	match := "if { req.ssl_sni -i " + f.serverName + " }"
	if f.serverName == anyName {
		match = ""
	}
	return f.entrant(cmp.Or(tuning.name, haproxy), haproxy, func(in *instance) ([]string, error) {
		config, err := in.writeFile("haproxy.cfg", fmt.Sprintf(`global
  nbthread 1
  maxconn %d
  maxpipes 128
  %s
defaults
  mode tcp
  timeout connect 5s
  timeout client 1h
  timeout server 1h
  option tcp-smart-connect
  %s
frontend mesh
  bind %s %s
  tcp-request inspect-delay 10s
  tcp-request content accept if { req.ssl_hello_type 1 }
  use_backend hop %s
backend hop
  server hop %s
`, f.mostLinks()+500, tuning.global, tuning.defaults, in.addr, tuning.bind, match, f.backend))
		return []string{"-db", "-f", config}, err
	})
}

func (f field) traefik() entrant {
	en := f.entrant(traefik, traefik, func(in *instance) ([]string, error) {
		routes, err := in.writeFile("routes.yaml", fmt.Sprintf(`tcp:
  routers:
    mesh: {rule: 'HostSNI("%s")', service: hop, tls: {passthrough: true}}
  services:
    hop: {loadBalancer: {servers: [{address: %q}]}}
`, f.serverName, f.backend))
		return []string{
			"--entrypoints.mesh.address=" + in.addr.String(), "--providers.file.filename=" + routes,
			"--providers.file.watch=false", "--global.checknewversion=false", "--global.sendanonymoususage=false", "--log.level=FATAL",
		}, err
	})
	return entrant{en.name, en.program, func() (*instance, error) {
		defer time.Sleep(time.Second) // It routes only some time after it listens.
		return en.start()
	}}
}

// plain is the entrants at their defaults.
func (f field) plain() []entrant { return []entrant{f.nginx(), f.haproxy(untuned), f.meshgate()} }
