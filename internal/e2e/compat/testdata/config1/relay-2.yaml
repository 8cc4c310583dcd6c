listeners:
  - address: ":8080"
    protocol: ws
    trust_forwarded_from: [10.0.0.0/8]
routes:
  - host: mesh.example.com
    backends: [hop-a]
    relay:
      allow_unauthenticated: true
      backend_ca: mesh-ca.crt
      backend_cert: relay.crt
      backend_key: relay.key
