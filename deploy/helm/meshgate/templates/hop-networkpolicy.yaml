{{- if .Values.hopNetworkPolicy.enabled }}
{{- range $namespace := .Values.hopNetworkPolicy.namespaces | default (include "meshgate.namespaces" . | fromJsonArray) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include (ternary "meshgate.fullname" "meshgate.qualifiedName" (eq $namespace $.Release.Namespace)) $ }}-hops
  namespace: {{ quote $namespace }}
  labels:
    {{- include "meshgate.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        values: {{ toJson $.Values.hopNetworkPolicy.hops }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 27199, protocol: TCP}
        - {port: 8443, protocol: TCP}  # the hop's sidecar, if it has one
      from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}
          podSelector:
            matchLabels:
              {{- include "meshgate.selectorLabels" $ | nindent 14 }}
        # helm test dials a hop itself when a relay or an allow list stops it at the gateway.
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}
          podSelector:
            matchLabels:
              meshgate.io/hook: {{ include "meshgate.fullname" $ }}-test
        {{- with $.Values.hopNetworkPolicy.alsoFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
