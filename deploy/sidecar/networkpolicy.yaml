# For a hop that another policy already selects.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mesh-meshgate
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: "mesh"  # the name of the AWXMeshIngress
  policyTypes: [Ingress]
  ingress:
    # Peers
    - ports:
        - {port: 8443, protocol: TCP}
    # Control nodes, which this policy would otherwise shut out
    - ports:
        - {port: 27199, protocol: TCP}
      from: [{"podSelector":{}}]
    # Metrics
    - ports:
        - {port: 9090, protocol: TCP}
      from: [{"namespaceSelector":{}}]
