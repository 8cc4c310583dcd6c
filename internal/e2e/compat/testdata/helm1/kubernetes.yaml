config:
  timeouts:
    backend_wait: 60s
