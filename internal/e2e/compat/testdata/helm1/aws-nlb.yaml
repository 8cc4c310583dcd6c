# An AWS Network Load Balancer that sends PROXY protocol v2, made by the AWS Load Balancer Controller.
# It cuts flows that are idle for 350 s; a Receptor link speaks every 10 s.
service:
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: external
    service.beta.kubernetes.io/aws-load-balancer-scheme: internet-facing
    service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: ip
    service.beta.kubernetes.io/aws-load-balancer-proxy-protocol: "*"
    service.beta.kubernetes.io/aws-load-balancer-attributes: load_balancing.cross_zone.enabled=true
    service.beta.kubernetes.io/aws-load-balancer-target-group-attributes: preserve_client_ip.enabled=false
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
