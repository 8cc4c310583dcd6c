# Behind an existing Gateway, which needs a listener with protocol TLS and tls.mode Passthrough on port 443.
# meshgate then sees the Gateway's address as every peer's, unless the Gateway sends the PROXY protocol.
tlsRoute:
  enabled: true
  parentRefs:
    - {name: public, namespace: gateway, sectionName: passthrough}
  hostnames: [mesh.example.com]

service:
  type: ClusterIP
