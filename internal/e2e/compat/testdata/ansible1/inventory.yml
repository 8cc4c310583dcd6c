all:
  vars:
    meshgate_package: dist/meshgate_1.2.3_amd64.deb
meshgate_gateways:
  hosts:
    gateway.example.com:
      meshgate_gateway_files: {gateway.crt: tls/gateway.crt, gateway.key: tls/gateway.key, ca.crt: tls/mesh-ca.crt}
      meshgate_gateway_nodes: "{{ groups.meshgate_sites }}"
      meshgate_gateway_config:
        routes: [{host: mesh.example.com, backends: [hop.internal]}]
        tunnel: {cert: gateway.crt, key: gateway.key, client_ca: ca.crt}
meshgate_sites:   # nodes from AWX's install bundle
  hosts:
    exec-1.example.com:
