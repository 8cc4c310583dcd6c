{{/* Short enough for every suffix that the chart adds, and without the dots that a Service may not have. */}}
{{- define "meshgate.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-meshgate" .Release.Name) (contains "meshgate" .Release.Name) -}}
{{- default $name .Values.fullnameOverride | replace "." "-" | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{/* For objects outside the release's namespace, where two releases may share a name. */}}
{{- define "meshgate.qualifiedName" -}}
{{- printf "%s.%s" (include "meshgate.fullname" .) .Release.Namespace -}}
{{- end -}}

{{/* Takes (list ROOT HOP). */}}
{{- define "meshgate.sidecarService" -}}
{{- $name := printf "%s-sidecar-%s" (include "meshgate.fullname" (first .)) (last .) -}}
{{- ternary $name (printf "%.54s-%.8s" $name (sha256sum $name)) (le (len $name) 63) -}}
{{- end -}}

{{- define "meshgate.serviceAccountName" -}}
{{- .Values.serviceAccount.name | default (ternary (include "meshgate.fullname" .) "default" .Values.serviceAccount.create) -}}
{{- end -}}

{{- define "meshgate.image" -}}
{{- with .Values.image -}}
{{- if .digest -}}
{{ .repository }}@{{ .digest }}
{{- else if kindIs "float64" .tag -}}
{{ .repository }}:{{ int64 .tag }}
{{- else -}}
{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}
{{- end -}}
{{- end -}}
{{- end -}}

{{/*
A hop's Service selects app.kubernetes.io/name, with a value that the user picks, so the pods never
carry that key. Argo CD may rewrite app.kubernetes.io/instance, so no selector relies on that one.
*/}}
{{- define "meshgate.selectorLabels" -}}
meshgate.io/gateway: {{ include "meshgate.fullname" . | quote }}
{{- end -}}

{{/* Nothing here may follow the chart's version, or every chart upgrade would replace the pods. */}}
{{- define "meshgate.podLabels" -}}
{{- $own := include "meshgate.selectorLabels" . | fromYaml -}}
{{- toYaml (merge $own (.Values.podLabels | default dict) (.Values.commonLabels | default dict) (dict "app.kubernetes.io/instance" .Release.Name)) -}}
{{- end -}}

{{/* Takes (list ROOT EXTRA-LABELS). */}}
{{- define "meshgate.labelsWith" -}}
{{- $root := first . -}}
{{- $standard := dict
  "app.kubernetes.io/name" "meshgate"
  "app.kubernetes.io/instance" $root.Release.Name
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "app.kubernetes.io/managed-by" $root.Release.Service
  "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_") -}}
{{- toYaml (merge (include "meshgate.selectorLabels" $root | fromYaml) (last . | default dict) ($root.Values.commonLabels | default dict) $standard) -}}
{{- end -}}

{{- define "meshgate.labels" -}}
{{- include "meshgate.labelsWith" (list . dict) -}}
{{- end -}}

{{/* The metadata of an object that has the release's name and namespace. */}}
{{- define "meshgate.metadata" -}}
name: {{ include "meshgate.fullname" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "meshgate.labels" . | nindent 2 }}
{{- end -}}
