{{/* What meshgate needs in each namespace that it watches. */}}
{{- define "meshgate.watchRules" -}}
{{- $omitted := (.Values.rbac | default dict).omitGroups | default list -}}
{{- range $resource, $groups := dict
  "awxmeshingresses" (list "awx.ansible.com")
  "automationcontrollermeshingresses" (list "automationcontroller.ansible.com")
  "ingressroutetcps" (list "traefik.io" "traefik.containo.us")
  "routes" (list "route.openshift.io") -}}
{{- range $omitted }}{{ $groups = without $groups . }}{{ end -}}
{{- with $groups -}}
- apiGroups: [{{ join ", " . }}]
  resources: [{{ $resource }}]
  verbs: [list, watch]
{{ end -}}
{{- end -}}
- apiGroups: [networking.k8s.io]
  resources: [ingresses]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
{{- if include "meshgate.publishes" . }}
- apiGroups: [networking.k8s.io]
  resources: [ingresses/status]
  verbs: [patch]
{{- end }}
{{- end -}}

{{/* What it needs to publish its own Service's address from a namespace that it does not watch. */}}
{{- define "meshgate.ownServiceRules" -}}
- apiGroups: [""]
  resources: [services]
  resourceNames: [{{ include "meshgate.fullname" . | quote }}]
  verbs: [list, watch]
{{- end -}}

{{/* A role and its binding. Takes root, rules (a template's name) and namespace (empty for the whole cluster). */}}
{{- define "meshgate.grant" -}}
{{- $root := .root -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) -}}
{{- $name := include (ternary "meshgate.fullname" "meshgate.qualifiedName" (eq .namespace $root.Release.Namespace)) $root -}}
{{- $metadata := dict "name" $name "labels" (include "meshgate.labels" $root | fromYaml) -}}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- include .rules $root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "meshgate.serviceAccountName" $root | quote }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- end -}}
