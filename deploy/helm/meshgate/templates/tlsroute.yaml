{{- $route := .Values.tlsRoute | default dict -}}
{{- if $route.enabled -}}
{{- $backend := include "meshgate.fullname" . }}{{ $port := int .Values.ports.tls.servicePort -}}
{{- with $route.sidecarOf }}{{ $backend = include "meshgate.sidecarService" (list $ .) }}{{ $port = 443 }}{{ end -}}
apiVersion: {{ $route.apiVersion | default "gateway.networking.k8s.io/v1" }}
kind: TLSRoute
metadata:
  {{- include "meshgate.metadata" . | nindent 2 }}
  {{- with $route.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- /* The API server's defaults are spelt out, or Argo CD would see a difference for ever. */}}
  parentRefs:
    {{- range $route.parentRefs }}
    {{- merge dict . (dict "group" "gateway.networking.k8s.io" "kind" "Gateway") | list | toYaml | nindent 4 }}
    {{- end }}
  hostnames: {{ toJson $route.hostnames }}
  rules:
    - backendRefs:
        - {group: "", kind: Service, name: {{ quote $backend }}, port: {{ $port }}, weight: 1}
{{- end }}
