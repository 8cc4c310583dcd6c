routes:
  - host: relay.example.com
    backends: [hop-a]
    relay:
      cert: relay.crt
      key: relay.key
      client_ca: mesh-ca.crt
      allow_nodes: ["exec-*"]
      deny_nodes: [exec-7]
