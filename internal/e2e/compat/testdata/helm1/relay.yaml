# A relay route that checks which node each peer is. The Secret meshgate-relay holds a certificate
# and key issued by the mesh CA.
certificates:
  relay:
    secretName: meshgate-relay
  mesh-ca:
    secretName: awx-receptor-ca
    keys: [tls.crt]

# A passthrough route to the same hop would go around the relay's rules.
kubernetes:
  enabled: false

config:
  routes:
    - host: mesh.example.com
      backends: [mesh]
      relay:
        cert: /etc/meshgate/certs/relay/tls.crt
        key: /etc/meshgate/certs/relay/tls.key
        client_ca: /etc/meshgate/certs/mesh-ca/tls.crt
        allow_nodes: ["exec-*"]
