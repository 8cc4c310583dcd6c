package compare

import (
	"fmt"
	"net/netip"
	"strings"
)

// field makes the entrants that pass TLS through to one backend. All have
// per-connection logs off.
type field struct {
	*lab
	serverName string
	backend    netip.AddrPort
}

func (f *field) entrant(product, setting string, prepare func(*instance) ([]string, error)) entrant {
	return entrant{product: product, setting: setting, start: func(b build) (*instance, error) { return f.launch(b, prepare) }}
}

func (f *field) direct() entrant {
	return entrant{product: noProxy, start: func(build) (*instance, error) { return &instance{addr: f.backend}, nil }}
}

func (f *field) meshgate() entrant {
	return f.entrant(meshgate, "defaults", func(in *instance) ([]string, error) {
		return []string{
			in.build.path, "--listen", in.addr.String(), "--route", f.serverName + "=" + f.backend.String(),
			"--metrics-listen", "127.0.0.1:0", "--control-socket", in.controlSocket(), "--log-level", "warn",
		}, nil
	})
}

func (f *field) nginx(bufferSize string) entrant {
	return f.entrant(nginx, "proxy_buffer_size "+bufferSize, func(in *instance) ([]string, error) {
		return f.nginxCommand(in, fmt.Sprintf(`upstream hop { server %s; }
  map $ssl_preread_server_name $route { %s hop; }
  server {
    listen %s reuseport backlog=4096;
    ssl_preread on;
    proxy_pass $route;
    proxy_half_close on;
    proxy_buffer_size %s;
  }`, f.backend, f.serverName, in.addr, bufferSize))
	})
}

// haproxyTuning is a choice among the settings that suit different workloads.
type haproxyTuning struct{ splice, largePipes, lowLatency bool }

func (f *field) haproxy(tuning haproxyTuning) entrant {
	var global, defaults []string
	if tuning.splice {
		defaults = append(defaults, "option splice-request", "option splice-response")
	}
	if tuning.largePipes {
		global = append(global, "tune.pipesize 1048576")
	}
	if tuning.lowLatency {
		global = append(global, "tune.sched.low-latency on", "tune.runqueue-depth 10")
	}
	return f.entrant(haproxy, strings.Join(append(defaults, global...), ", "), func(in *instance) ([]string, error) {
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
  bind %s
  tcp-request inspect-delay 10s
  tcp-request content accept if { req.ssl_hello_type 1 }
  use_backend hop if { req.ssl_sni -i %s }
backend hop
  server hop %s
`, f.mostLinks()+500, strings.Join(global, "\n  "), strings.Join(defaults, "\n  "), in.addr, f.serverName, f.backend))
		return []string{in.build.path, "-db", "-f", config}, err
	})
}

func (f *field) traefik() entrant {
	return f.entrant(traefik, "passthrough", func(in *instance) ([]string, error) {
		return f.traefikCommand(in, fmt.Sprintf(`tcp:
  routers:
    mesh: {rule: "HostSNI(%s)", service: hop, tls: {passthrough: true}}
  services:
    hop: {loadBalancer: {servers: [{address: %q}]}}
`, "`"+f.serverName+"`", f.backend))
	})
}
