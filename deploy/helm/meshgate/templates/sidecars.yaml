{{- range include "meshgate.sidecars" . | fromJsonArray }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "meshgate.sidecarService" (list $ .) | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "meshgate.labels" $ | nindent 4 }}
  annotations:
    meshgate.io/sidecar-of: {{ quote . }}
spec:
  selector:
    app.kubernetes.io/name: {{ quote . }}
  ports:
    - {name: tls, port: 443, targetPort: meshgate, protocol: TCP}
{{- end }}
