{{- $deployment := eq .Values.kind "Deployment" -}}
apiVersion: apps/v1
kind: {{ .Values.kind }}
metadata:
  {{- include "meshgate.metadata" . | nindent 2 }}
spec:
  {{- if and $deployment (not .Values.autoscaling.enabled) }}
  replicas: {{ int .Values.replicaCount }}
  {{- end }}
  minReadySeconds: {{ int .Values.minReadySeconds }}
  {{ ternary "strategy" "updateStrategy" $deployment }}:
    {{- include "meshgate.strategy" . | nindent 4 }}
  selector:
    matchLabels:
      {{- include "meshgate.selectorLabels" . | nindent 6 }}
  template:
    {{- include "meshgate.pod" . | nindent 4 }}
