package compare

import (
	"fmt"
	"os"

	"github.com/meshgate/meshgate/bench/internal/wslinks"
	"github.com/meshgate/meshgate/internal/certs"
)

// entrant gives a proxy a certificate from the mesh's CA, for both of its legs.
func (b relayBench) entrant(product, setting string, prepare func(*instance, certs.Files) ([]string, error)) entrant {
	return entrant{product: product, setting: setting, start: func(program build) (*instance, error) {
		in, err := b.launch(program, func(in *instance) ([]string, error) {
			leaf, err := b.mesh.CA.Node("relay", wslinks.ServerName)
			if err != nil {
				return nil, err
			}
			files, err := leaf.WriteFiles(in.dir, "relay")
			if err == nil {
				err = os.Chmod(files.Key, 0o644) // for a proxy that runs unprivileged
			}
			if err != nil {
				return nil, err
			}
			return prepare(in, files)
		})
		if err != nil {
			return nil, err
		}
		if err := b.waitRelaying(in); err != nil {
			in.stop()
			return nil, err
		}
		return in, nil
	}}
}

func (b relayBench) meshgate() entrant {
	return b.entrant(meshgate, "defaults", func(in *instance, files certs.Files) ([]string, error) {
		config, err := in.writeFile("meshgate.yaml", fmt.Sprintf(`routes:
  - host: %[1]s
    backends: ["%[2]s"]
    relay: {cert: %[3]q, key: %[4]q, client_ca: %[5]q, backend_server_name: %[1]s}
`, wslinks.ServerName, b.mesh.Hop, files.Cert, files.Key, files.CA))
		return []string{
			in.build.path, "--config", config, "--listen", in.addr.String(),
			"--metrics-listen", "127.0.0.1:0", "--control-socket", in.controlSocket(), "--log-level", "warn",
		}, err
	})
}

// nginx uses the stream module, which spares it the HTTP proxy's work and memory.
func (b relayBench) nginx(bufferSize string) entrant {
	en := b.entrant(nginx, "proxy_buffer_size "+bufferSize, func(in *instance, files certs.Files) ([]string, error) {
		return b.nginxCommand(in, fmt.Sprintf(`server {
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
  }`, in.addr, files.Cert, files.Key, files.CA, b.mesh.Hop, bufferSize, wslinks.ServerName))
	})
	en.needs = "--with-stream_ssl_module"
	return en
}

func (b relayBench) traefik() entrant {
	return b.entrant(traefik, "TCP router", func(in *instance, files certs.Files) ([]string, error) {
		return b.traefikCommand(in, fmt.Sprintf(`tls:
  certificates: [{certFile: %[1]q, keyFile: %[2]q}]
  options:
    mesh: {clientAuth: {caFiles: [%[3]q], clientAuthType: RequireAndVerifyClientCert}}
tcp:
  routers:
    mesh: {rule: 'HostSNI("%[4]s")', service: hop, tls: {options: mesh}}
  services:
    hop: {loadBalancer: {serversTransport: hop, servers: [{address: "%[5]s", tls: true}]}}
  serversTransports:
    hop: {tls: {serverName: %[4]s, rootCAs: [%[3]q], certificates: [{certFile: %[1]q, keyFile: %[2]q}]}}
`, files.Cert, files.Key, files.CA, wslinks.ServerName, b.mesh.Hop))
	})
}
