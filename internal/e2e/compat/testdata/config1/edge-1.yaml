routes:
  - host: mesh.example.com
    backends: [hop-a, hop-b]
timeouts:
  backend_wait: 1m
