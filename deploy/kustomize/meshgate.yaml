# Generated from deploy/helm/meshgate by: go test ./internal/e2e/deploy -run Drift -update
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: "meshgate"
  namespace: "awx"
  labels:
    app.kubernetes.io/instance: meshgate
    app.kubernetes.io/name: meshgate
    app.kubernetes.io/version: 0.1.0
    meshgate.io/gateway: meshgate
spec:
  podSelector:
    matchLabels:
      meshgate.io/gateway: "meshgate"
  policyTypes: [Ingress, Egress]
  ingress:
    # Peers
    - ports:
        - {port: 8443, protocol: TCP}
    # Metrics
    - ports:
        - {port: 9090, protocol: TCP}
      from:
        - namespaceSelector: {}
  egress:
    # Hops
    - ports:
        - {port: 27199, protocol: TCP}
        - {port: 8443, protocol: TCP}
    # DNS; OpenShift's listens on 5353
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        - {port: 5353, protocol: UDP}
        - {port: 5353, protocol: TCP}
    # The API server, which no selector can name
    - ports:
        - {port: 443, protocol: TCP}
        - {port: 6443, protocol: TCP}
        - {port: 8443, protocol: TCP}
        - {port: 16443, protocol: TCP}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "meshgate"
  namespace: "awx"
  labels:
    app.kubernetes.io/instance: meshgate
    app.kubernetes.io/name: meshgate
    app.kubernetes.io/version: 0.1.0
    meshgate.io/gateway: meshgate
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      meshgate.io/gateway: "meshgate"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "meshgate"
  namespace: "awx"
  labels:
    app.kubernetes.io/instance: meshgate
    app.kubernetes.io/name: meshgate
    app.kubernetes.io/version: 0.1.0
    meshgate.io/gateway: meshgate
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "meshgate"
  namespace: "awx"
  labels:
    app.kubernetes.io/instance: meshgate
    app.kubernetes.io/name: meshgate
    app.kubernetes.io/version: 0.1.0
    meshgate.io/gateway: meshgate
data:
  meshgate.yaml: |
    listeners:
    - address: :8443
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: meshgate
    app.kubernetes.io/name: meshgate
    app.kubernetes.io/version: 0.1.0
    meshgate.io/gateway: meshgate
  name: meshgate
  namespace: awx
rules:
  - apiGroups: [automationcontroller.ansible.com]
    resources: [automationcontrollermeshingresses]
    verbs: [list, watch]
  - apiGroups: [awx.ansible.com]
    resources: [awxmeshingresses]
    verbs: [list, watch]
  - apiGroups: [traefik.io, traefik.containo.us]
    resources: [ingressroutetcps]
    verbs: [list, watch]
  - apiGroups: [route.openshift.io]
    resources: [routes]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: meshgate
    app.kubernetes.io/name: meshgate
    app.kubernetes.io/version: 0.1.0
    meshgate.io/gateway: meshgate
  name: meshgate
  namespace: awx
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "meshgate"
subjects:
  - kind: ServiceAccount
    name: "meshgate"
    namespace: "awx"
---
apiVersion: v1
kind: Service
metadata:
  name: "meshgate"
  namespace: "awx"
  labels:
    app.kubernetes.io/instance: meshgate
    app.kubernetes.io/name: meshgate
    app.kubernetes.io/version: 0.1.0
    meshgate.io/gateway: meshgate
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  selector:
    meshgate.io/gateway: "meshgate"
  ports:
    - name: tls
      port: 443
      targetPort: tls
      protocol: TCP
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "meshgate"
  namespace: "awx"
  labels:
    app.kubernetes.io/instance: meshgate
    app.kubernetes.io/name: meshgate
    app.kubernetes.io/version: 0.1.0
    meshgate.io/gateway: meshgate
spec:
  replicas: 2
  minReadySeconds: 10
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    type: RollingUpdate
  selector:
    matchLabels:
      meshgate.io/gateway: "meshgate"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: meshgate
        meshgate.io/gateway: meshgate
    spec:
      serviceAccountName: "meshgate"
      automountServiceAccountToken: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 300
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  meshgate.io/gateway: meshgate
              topologyKey: kubernetes.io/hostname
            weight: 50
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              meshgate.io/gateway: meshgate
          matchLabelKeys:
          - pod-template-hash
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
        - labelSelector:
            matchLabels:
              meshgate.io/gateway: meshgate
          matchLabelKeys:
          - pod-template-hash
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      containers:
        - name: meshgate
          image: "registry.example.com/meshgate:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - serve
            - --config=/etc/meshgate/config/meshgate.yaml
            - --metrics-listen=:9090
            - --log-format=text
            - --log-level=info
            - --kubernetes
            - --ingress-class=meshgate
            - --publish-service=$(POD_NAMESPACE)/meshgate
          env:
            - name: MESHGATE_CONTROL_SOCKET
              value: /run/meshgate/control.sock
            - name: MESHGATE_SUCCESSOR
              value: "true"
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: tls
              containerPort: 8443
              protocol: TCP
            - name: metrics
              containerPort: 9090
              protocol: TCP
          startupProbe:
            failureThreshold: 60
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 2
          readinessProbe:
            failureThreshold: 3
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            failureThreshold: 6
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 10
            terminationGracePeriodSeconds: 30
            timeoutSeconds: 5
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 100m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - name: config
              mountPath: /etc/meshgate/config
              readOnly: true
            - name: run
              mountPath: /run/meshgate
      volumes:
        - name: config
          configMap:
            name: "meshgate"
        - name: run
          emptyDir:
            medium: Memory
            sizeLimit: 1Mi
