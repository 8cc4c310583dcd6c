# An existing Gateway straight to the sidecar of the AWXMeshIngress "mesh". The chart runs no pods.
tlsRoute:
  enabled: true
  parentRefs:
    - {name: public, namespace: gateway, sectionName: passthrough}
  hostnames: [mesh.example.com]
  sidecarOf: mesh

replicaCount: 0
kubernetes:
  enabled: false
service:
  type: ClusterIP
