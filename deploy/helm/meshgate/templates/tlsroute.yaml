{{- $route := .Values.tlsRoute | default dict -}}
{{- if $route.enabled -}}
{{- $name := include "meshgate.fullname" . -}}
{{- $backend := ternary $name (printf "%s-sidecar" $name) (empty $route.sidecarOf) -}}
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
        - {group: "", kind: Service, name: {{ quote $backend }}, port: {{ int .Values.ports.tls.servicePort }}, weight: 1}
{{- with $route.sidecarOf }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ quote $backend }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "meshgate.labels" $ | nindent 4 }}
spec:
  selector:
    app.kubernetes.io/name: {{ quote . }}
  ports:
    - {name: tls, port: {{ int $.Values.ports.tls.servicePort }}, targetPort: meshgate, protocol: TCP}
{{- end }}
{{- end }}
