{{- if and .Values.rbac.create .Values.kubernetes.enabled }}
{{- if .Values.kubernetes.allNamespaces }}
{{- include "meshgate.grant" (dict "root" . "rules" "meshgate.watchRules" "namespace" "") }}
{{- else }}
{{- $watched := include "meshgate.namespaces" . | fromJsonArray }}
{{- range $watched }}
{{- include "meshgate.grant" (dict "root" $ "rules" "meshgate.watchRules" "namespace" .) }}
{{- end }}
{{- if and (include "meshgate.publishes" .) (not (has .Release.Namespace $watched)) }}
{{- include "meshgate.grant" (dict "root" . "rules" "meshgate.ownServiceRules" "namespace" .Release.Namespace) }}
{{- end }}
{{- end }}
{{- end }}
