apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "meshgate.metadata" . | nindent 2 }}
data:
  meshgate.yaml: |
    {{- include "meshgate.config" . | nindent 4 }}
