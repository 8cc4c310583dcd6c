routes:
  - host: mesh.example.com
    backends: hop-a
    allow_from: [203.0.113.0/24, "2001:db8:40::/48"]
limits:
  max_connections_per_source: 500
  new_connections_per_source: 100
