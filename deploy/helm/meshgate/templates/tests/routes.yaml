{{- /* helm test: follows each route from a pod, through the Service and a gateway pod, to its hop. */ -}}
{{- include "meshgate.checkConfig" . -}}{{- /* Helm renders this file before validate.yaml. */ -}}
{{- $name := printf "%s-test" (include "meshgate.fullname" .) -}}
{{- $route := .Values.tlsRoute | default dict -}}
{{- $port := int .Values.ports.tls.servicePort -}}
{{- $cluster := .Values.kubernetes.enabled -}}
{{- $args := printf "- probe\n- %s:%d%s" (include "meshgate.fullname" .) $port (include "meshgate.clusterArgs" . | trim | nindent 0) -}}
{{- $hopPorts := append (include "meshgate.hopPorts" . | fromJsonArray) (float64 .Values.ports.tls.containerPort) | uniq -}}
{{- if and $route.enabled $route.sidecarOf -}}
{{- $sidecar := printf "%s:443" (include "meshgate.sidecarService" (list . $route.sidecarOf)) -}}
{{- $args = printf "- probe\n- %s" $sidecar -}}
{{- range $route.hostnames }}{{ $args = printf "%s\n- %q" $args (printf "--route=%s=%s" . $sidecar) }}{{ end -}}
{{- $cluster = false -}}
{{- end -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ quote $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "meshgate.commandLabels" (list . $name) | nindent 4 }}
  annotations:
    helm.sh/hook: test
spec:
  {{- include "meshgate.commandPod" (dict "root" . "configMap" (include "meshgate.fullname" .) "args" $args "cluster" $cluster) | nindent 2 }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ quote $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  podSelector:
    matchLabels:
      meshgate.io/hook: {{ quote $name }}
  policyTypes: [Egress]
  egress:
    {{- include "meshgate.egress" (list . $hopPorts) | trim | nindent 4 }}
{{- end }}
