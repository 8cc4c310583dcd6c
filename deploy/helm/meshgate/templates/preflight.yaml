{{- /* The rendering cannot see inside Secrets or the image. This Job can, and its failure changes nothing. */ -}}
{{- $when := .Values.preflight | default "auto" -}}
{{- $run := eq $when "always" -}}
{{- if and (eq $when "auto") .Release.IsUpgrade -}}
{{- $status := (lookup "apps/v1" .Values.kind .Release.Namespace (include "meshgate.fullname" .)).status | default dict -}}
{{- $run = or $status.readyReplicas $status.numberReady -}}
{{- end -}}
{{- if $run -}}
{{- $name := printf "%s-check" (include "meshgate.fullname" .) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ quote $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "meshgate.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  meshgate.yaml: |
    {{- include "meshgate.config" . | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ quote $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "meshgate.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  {{- /* A missing Secret or image leaves the pod pending. */}}
  activeDeadlineSeconds: 240
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        {{- include "meshgate.commandLabels" (list . $name) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "meshgate.commandPod" (dict "root" . "configMap" $name "args" "- check" "cluster" false) | nindent 6 }}
{{- end }}
