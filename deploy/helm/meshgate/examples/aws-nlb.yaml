# An AWS Network Load Balancer that sends PROXY protocol v2, made by the AWS Load Balancer Controller.
# It cuts flows that are idle for 350 s; a Receptor link speaks every 10 s.
service:
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: external
    service.beta.kubernetes.io/aws-load-balancer-scheme: internet-facing
    service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: ip
    service.beta.kubernetes.io/aws-load-balancer-proxy-protocol: "*"
    service.beta.kubernetes.io/aws-load-balancer-attributes: load_balancing.cross_zone.enabled=true
    # The NLB must not reset the links of a pod that is draining, whether it sees that pod as unhealthy or
    # as deregistered. Keep both times at least as long as terminationGracePeriodSeconds.
    service.beta.kubernetes.io/aws-load-balancer-target-group-attributes: >-
      preserve_client_ip.enabled=false,
      deregistration_delay.connection_termination.enabled=false,
      deregistration_delay.timeout_seconds=300,
      target_health_state.unhealthy.connection_termination.enabled=false,
      target_health_state.unhealthy.draining_interval_seconds=300
    # Health checks carry the PROXY header too, and only the traffic port reads one.
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol: tcp
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-port: traffic-port

config:
  listeners:
    - address: ":8443"
      # Replace with the load balancer's subnets. Anything in them can claim any source address.
      accept_proxy_from: [10.0.0.0/24, 10.0.1.0/24, 10.0.2.0/24]

# A new target takes a while to turn healthy; keep the old pod until it has.
minReadySeconds: 180
