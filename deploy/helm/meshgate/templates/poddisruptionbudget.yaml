{{- /* Draining a node leaves a DaemonSet's pods alone. */ -}}
{{- if and .Values.podDisruptionBudget.enabled (eq .Values.kind "Deployment") -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "meshgate.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "meshgate.selectorLabels" . | nindent 6 }}
{{- end }}
