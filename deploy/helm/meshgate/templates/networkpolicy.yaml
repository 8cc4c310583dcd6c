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
    {{- with include "meshgate.hopPorts" . | fromJsonArray }}
    # Hops
    - ports:
        {{- range . }}
        - {port: {{ . }}, protocol: TCP}
        {{- end }}
    {{- end }}
    # DNS; OpenShift's listens on 5353
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        - {port: 5353, protocol: UDP}
        - {port: 5353, protocol: TCP}
    {{- if and .Values.kubernetes.enabled .Values.networkPolicy.apiServerPorts }}
    # The API server, which no selector can name
    - ports:
        {{- range .Values.networkPolicy.apiServerPorts }}
        - {port: {{ int . }}, protocol: TCP}
        {{- end }}
    {{- end }}
    {{- with .Values.networkPolicy.extraEgress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
