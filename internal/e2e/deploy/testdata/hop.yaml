# A hop in the shape that the AWX operator gives it: one container, some volumes, no probes.
apiVersion: apps/v1
kind: Deployment
metadata: {name: mesh}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: mesh}
  template:
    metadata:
      labels: {app.kubernetes.io/name: mesh}
    spec:
      # What OpenShift would add, so that only the sidecar can break Pod Security.
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: mesh-mesh-ingress
          image: registry.example.com/awx-ee
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumes:
        - name: mesh-receptor-tls
        - name: mesh-receptor-ca
          secret: {secretName: awx-receptor-ca}
