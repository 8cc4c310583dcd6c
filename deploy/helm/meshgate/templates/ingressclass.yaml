{{- if .Values.ingressClass.create -}}
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: meshgate
  labels:
    {{- include "meshgate.labels" . | nindent 4 }}
spec:
  controller: meshgate.io/ingress-controller
{{- end }}
