x-offices: &offices [203.0.113.0/24, 198.51.100.0/24]
x-mesh-tls: &mesh-tls {cert: relay.crt, key: relay.key, client_ca: ca.crt}
routes:
  - host: relay.example.com
    backends: hop-a
    allow_from: [*offices, 192.0.2.7]
    relay:
      <<: *mesh-tls
      allow_nodes: "exec-*"
tunnel: *mesh-tls
