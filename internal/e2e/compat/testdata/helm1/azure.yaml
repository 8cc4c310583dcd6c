# The Azure Load Balancer of AKS. It keeps the peer's address, so it needs no PROXY protocol.
service:
  annotations:
    # In minutes. The default of 4 is enough for Receptor; this also covers a node that stalls.
    service.beta.kubernetes.io/azure-load-balancer-tcp-idle-timeout: "30"
    # For a private address:
    # service.beta.kubernetes.io/azure-load-balancer-internal: "true"
    # For a public address that outlives the Service:
    # service.beta.kubernetes.io/azure-pip-name: meshgate
