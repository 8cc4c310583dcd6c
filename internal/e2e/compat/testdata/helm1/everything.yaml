image:
  repository: registry.example.com:5000/team/meshgate
  digest: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
imagePullSecrets: [{name: pull}]
commonLabels: {team: automation}
config:
  routes:
    - host: relay.example.com
      backends: "hop:2222"
      relay:
        allow_unauthenticated: true
        backend_protocol: tcp
  tunnel:
    cert: /etc/meshgate/certs/gateway/tls.crt
    key: /etc/meshgate/certs/gateway/tls.key
    client_ca: /etc/meshgate/certs/mesh-ca/tls.crt
  limits: {max_connections: 1000000}
certificates:
  gateway: {secretName: gateway}
  mesh-ca: {secretName: awx-receptor-ca, keys: [tls.crt]}
kubernetes:
  namespaces: [east, west]
  ingressClasses: [meshgate, nginx]
log: {format: json, level: debug}
ports:
  ws: {enabled: true}
  tunnel: {enabled: true}
service:
  annotations: {example.com/owner: automation}
  labels: {exposed: "true"}
  loadBalancerClass: example.com/balancer
  loadBalancerSourceRanges: [203.0.113.0/24]
  ipFamilyPolicy: PreferDualStack
ingressClass: {create: true}
networkPolicy:
  extraIngress: [{ports: [{port: 8081}]}]
  extraEgress: [{ports: [{port: 3128}]}]
hopNetworkPolicy: {enabled: true, hops: [mesh]}
monitoring:
  statusPage: true
  serviceMonitor: {enabled: true, labels: {release: prometheus}}
  prometheusRule: {enabled: true, labels: {release: prometheus}}
  grafanaDashboard: {enabled: true, annotations: {grafana_folder: AWX}}
autoscaling: {enabled: true}
podDisruptionBudget: {maxUnavailable: 25%}
priorityClassName: system-cluster-critical
podAnnotations: {example.com/owner: automation}
podLabels: {tier: edge}
extraArgs: [--engine=portable]
extraEnv: [{name: GOGC, value: "200"}]
extraVolumes: [{name: scratch, emptyDir: {}}]
extraVolumeMounts: [{name: scratch, mountPath: /scratch}]
