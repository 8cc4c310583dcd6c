# README.md describes every value; values.schema.json checks them.

image:
  # No image is published. Build and push one with deploy/image/push.sh, and name it here.
  repository: registry.example.com/meshgate
  tag: ""     # the chart's appVersion when empty
  digest: ""  # sha256:...; wins over the tag
  pullPolicy: IfNotPresent
imagePullSecrets: []

fullnameOverride: ""
commonLabels: {}

# meshgate's config file, passed through. The chart adds `listeners` and `tunnel.address` when they
# are absent. Running pods reload a change; none restarts.
config: {}

# Secrets to mount, each at /etc/meshgate/certs/NAME. Running pods reload a renewed certificate.
certificates: {}
#  relay:
#    secretName: meshgate-relay
#  mesh-ca:
#    secretName: awx-receptor-ca
#    keys: [tls.crt]  # leaves the CA's private key out of the pod

kubernetes:
  enabled: true   # take routes from the cluster
  namespaces: []  # the release's namespace when empty
  allNamespaces: false
  ingressClasses: [meshgate]
  publishService: true  # copy the load balancer's address into the status of meshgate's Ingresses

log:
  format: text
  level: info

# A nodePort of 0 lets the cluster choose; a hostPort of 0 opens none.
ports:
  tls:
    containerPort: 8443
    servicePort: 443
    nodePort: 0
    hostPort: 0
  ws:  # plain WebSocket, for relay routes behind a load balancer that terminates TLS
    enabled: false
    containerPort: 8080
    servicePort: 80
    nodePort: 0
    hostPort: 0
  tunnel:  # QUIC on UDP; needs config.tunnel
    enabled: false
    containerPort: 8444
    servicePort: 443
    nodePort: 0
    hostPort: 0
  metrics:  # /metrics and the probes; never on the public Service
    containerPort: 9090

service:
  type: LoadBalancer
  externalTrafficPolicy: Local  # keeps the peer's address, for allow lists and logs
  annotations: {}
  labels: {}
  loadBalancerClass: ""
  loadBalancerIP: ""
  loadBalancerSourceRanges: []
  externalIPs: []
  ipFamilyPolicy: ""
  ipFamilies: []

ingressClass:
  create: false  # the cluster-wide IngressClass "meshgate"

serviceAccount:
  create: true
  name: ""
  annotations: {}
rbac:
  create: true

networkPolicy:
  enabled: true
  metricsFrom:
    - namespaceSelector: {}
  hopPorts: [27199]  # ports named in config.routes are added
  apiServerPorts: [443, 6443, 8443, 16443]
  extraIngress: []
  extraEgress: []

# Admits meshgate into hop pods, for namespaces that deny by default.
hopNetworkPolicy:
  enabled: false
  hops: []        # names of AWXMeshIngresses
  namespaces: []  # where they are; as kubernetes.namespaces when empty
  # A pod that any policy selects refuses all other callers, and control nodes dial the hop too.
  alsoFrom:
    - podSelector: {}

monitoring:
  statusPage: false
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
    relabelings: []
    metricRelabelings: []
  prometheusRule:
    enabled: false
    labels: {}
  grafanaDashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
    annotations: {}

kind: Deployment  # or DaemonSet
replicaCount: 2
updateStrategy: {}  # one pod at a time when empty
minReadySeconds: 10

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 6
  targetCPUUtilizationPercentage: 80
  # Removing a pod makes its peers redial, so scale down seldom.
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 3600
      policies:
        - {type: Pods, value: 1, periodSeconds: 1800}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# Only a ceiling: a pod exits once it has drained. It leaves room to raise config.timeouts.drain
# without replacing the pods.
terminationGracePeriodSeconds: 300

resources:
  requests:
    cpu: 100m
    memory: 64Mi
  limits:
    memory: 512Mi

startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 2
  failureThreshold: 60
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 3
# Patient, because a restart cuts every link in the pod.
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
  terminationGracePeriodSeconds: 30

# No runAsUser or fsGroup: OpenShift assigns them, and elsewhere the image's user applies.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}  # prefers one pod on each node, unless podAntiAffinity is given
# A constraint without a labelSelector gets the chart's.
topologySpreadConstraints:
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
priorityClassName: ""

podAnnotations: {}
podLabels: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
