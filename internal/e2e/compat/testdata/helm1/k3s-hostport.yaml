# One pod on each node, on the node's own port 443, with no load balancer.
# The Traefik that k3s bundles holds that port: start k3s with --disable=traefik, or keep the two on
# different nodes. Pod Security's baseline and restricted levels forbid host ports.
kind: DaemonSet
ports:
  tls:
    hostPort: 443
service:
  type: ClusterIP
