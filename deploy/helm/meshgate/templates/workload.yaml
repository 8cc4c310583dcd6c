{{- $deployment := eq .Values.kind "Deployment" -}}
{{- /* A new pod starts before an old one stops, unless it needs the old one's node or host port. */ -}}
{{- $surge := $deployment -}}
{{- range include "meshgate.peerPorts" . | fromJsonArray -}}
{{- if .hostPort }}{{ $surge = false }}{{ end -}}
{{- end -}}
{{- $oneAtATime := dict "type" "RollingUpdate" "rollingUpdate" (dict "maxSurge" (ternary 1 0 $surge) "maxUnavailable" (ternary 0 1 $surge)) -}}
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
    {{- .Values.updateStrategy | default $oneAtATime | toYaml | nindent 4 }}
  selector:
    matchLabels:
      {{- include "meshgate.selectorLabels" . | nindent 6 }}
  template:
    {{- include "meshgate.pod" . | nindent 4 }}
