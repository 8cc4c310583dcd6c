hopNetworkPolicy:
  enabled: true
  hops: [mesh]
