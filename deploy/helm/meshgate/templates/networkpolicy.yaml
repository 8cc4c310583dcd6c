{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "meshgate.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "meshgate.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    # Peers
    - ports:
        {{- range include "meshgate.peerPorts" . | fromJsonArray }}
        - {port: {{ .containerPort }}, protocol: {{ .protocol }}}
        {{- end }}
    {{- with .Values.networkPolicy.metricsFrom }}
    # Metrics
    - ports:
        - {port: {{ int $.Values.ports.metrics.containerPort }}, protocol: TCP}
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- with .Values.networkPolicy.extraIngress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  egress:
    {{- include "meshgate.egress" (list . (include "meshgate.hopPorts" . | fromJsonArray)) | trim | nindent 4 }}
{{- end }}
