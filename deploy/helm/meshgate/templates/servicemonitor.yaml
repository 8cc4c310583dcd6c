{{- $monitor := .Values.monitoring.serviceMonitor -}}
{{- if $monitor.enabled -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "meshgate.fullname" . }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "meshgate.labelsWith" (list . (dict "app.kubernetes.io/component" "metrics")) | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "meshgate.selectorLabels" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ int .Values.ports.metrics.containerPort }}
      targetPort: metrics
      protocol: TCP
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "meshgate.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "meshgate.labelsWith" (list . $monitor.labels) | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "meshgate.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      path: /metrics
      {{- range $field := list "interval" "relabelings" "metricRelabelings" }}
      {{- with get $monitor $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}
