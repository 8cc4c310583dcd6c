listeners:
  - address: ":443"
routes:
  - host: mesh.example.com
    backends: ["hop-a:27199", hop-b]
  - host: "*.sites.example.com"
    backends: hop-c
    allow_from: [203.0.113.0/24]
timeouts:
  backend_wait: 1m
