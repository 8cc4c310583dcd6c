# The gateway reloads this file when it changes, and keeps its running routes if
# the file has a mistake. Every key is in /usr/share/doc/meshgate/docs/configuration.md.
# To try a change first:  meshgate check --config /etc/meshgate/meshgate.yaml

listeners:
  - address: ":443"
    # Behind a load balancer that sends the PROXY protocol:
    # accept_proxy_from: [10.0.0.0/8]

routes:
  # The name that peers dial, and the hop that they should reach.
  - host: mesh.example.com
    backends: ["127.0.0.1:27199"]
    # To let in only some addresses:
    # allow_from: [203.0.113.0/24]
