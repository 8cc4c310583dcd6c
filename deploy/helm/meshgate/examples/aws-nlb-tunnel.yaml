# TCP and the QUIC tunnel on port 443 of one AWS Network Load Balancer. Use it in place of aws-nlb.yaml.
# The Secret meshgate-tunnel holds a certificate and key issued by the mesh CA.
service:
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: external
    service.beta.kubernetes.io/aws-load-balancer-scheme: internet-facing
    service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: ip
    service.beta.kubernetes.io/aws-load-balancer-enable-tcp-udp-listener: "true"
    service.beta.kubernetes.io/aws-load-balancer-attributes: load_balancing.cross_zone.enabled=true
    # With UDP the NLB always keeps the peer's address, so there is no PROXY protocol here.
    # Keep both times at least as long as terminationGracePeriodSeconds.
    service.beta.kubernetes.io/aws-load-balancer-target-group-attributes: >-
      preserve_client_ip.enabled=true,
      deregistration_delay.connection_termination.enabled=false,
      deregistration_delay.timeout_seconds=300,
      target_health_state.unhealthy.connection_termination.enabled=false,
      target_health_state.unhealthy.draining_interval_seconds=300

ports:
  tunnel:
    enabled: true
    # The controller makes one target group for both protocols, on the port of the first.
    containerPort: 8443

certificates:
  tunnel:
    secretName: meshgate-tunnel
  mesh-ca:
    secretName: awx-receptor-ca
    keys: [tls.crt]

config:
  tunnel:
    cert: /etc/meshgate/certs/tunnel/tls.crt
    key: /etc/meshgate/certs/tunnel/tls.key
    client_ca: /etc/meshgate/certs/mesh-ca/tls.crt

# A site whose address changes must reach the same pod again, and load balancers choose by address.
replicaCount: 1

# A new target takes a while to turn healthy; keep the old pod until it has.
minReadySeconds: 180
