# Every key, away from its default.
listeners:
  - address: ":443"
    accept_proxy_from: [10.0.0.0/8]
  - address: "127.0.0.1:8080"
    protocol: ws
    trust_forwarded_from: [10.1.0.0/16]
routes:
  - host: mesh.example.com
    backends: ["hop-a:27200", hop-b]
    balance: least_connections
    allow_from: [203.0.113.0/24, "2001:db8::7"]
    send_proxy: v2
  - host: relay.example.com
    backends: [hop-c]
    relay:
      cert: relay.crt
      key: relay.key
      client_ca: ca.crt
      allow_nodes: ["Exec-*"]
      deny_nodes: [Exec-7]
  - host: "*.lb.example.com"
    backends: [hop-d]
    relay:
      allow_unauthenticated: true
      backend_protocol: tls
      backend_server_name: hop
      backend_ca: ca.crt
      backend_cert: relay.crt
      backend_key: relay.key
tunnel:
  address: ":8443"
  cert: relay.crt
  key: relay.key
  client_ca: ca.crt
timeouts:
  hello: 1s
  dial: 2s
  backend_wait: 0s
  backend_reply: 4s
  idle: 5m
  half_close: 6s
  drain: 7s
limits:
  max_connections: 1000
  max_connections_per_source: 20
  new_connections_per_source: 3
