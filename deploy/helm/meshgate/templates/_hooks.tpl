{{/*
The spec of a pod that runs one meshgate command with the gateway's image, config and mounts.
Takes root, configMap, args (YAML list items) and cluster (whether it may read the cluster).
*/}}
{{- define "meshgate.commandPod" -}}
{{- $root := .root }}{{ $values := .root.Values -}}
restartPolicy: Never
{{- /* Before an install, the chart's own account does not exist yet. */}}
{{- if or .cluster (not $values.serviceAccount.create) }}
serviceAccountName: {{ include "meshgate.serviceAccountName" $root | quote }}
{{- end }}
automountServiceAccountToken: {{ .cluster }}
enableServiceLinks: false
{{- with $values.podSecurityContext }}
securityContext:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with get $values $field }}
{{ $field }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
containers:
  - name: meshgate
    image: {{ include "meshgate.image" $root | quote }}
    imagePullPolicy: {{ $values.image.pullPolicy }}
    terminationMessagePolicy: FallbackToLogsOnError
    args:
      {{- trim .args | nindent 6 }}
      - --config=/etc/meshgate/config/meshgate.yaml
      - --metrics-listen=:{{ int $values.ports.metrics.containerPort }}
      {{- range $values.extraArgs }}
      - {{ quote . }}
      {{- end }}
      {{- if not .cluster }}
      - --kubernetes=false
      {{- end }}
    {{- range $field, $content := dict "env" $values.extraEnv "resources" $values.resources "securityContext" $values.securityContext }}
    {{- with $content }}
    {{ $field }}:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    {{- end }}
    volumeMounts:
      - name: config
        mountPath: /etc/meshgate/config
        readOnly: true
      {{- with include "meshgate.valueMounts" $root }}{{ trim . | nindent 6 }}{{ end }}
volumes:
  - name: config
    configMap:
      name: {{ quote .configMap }}
  {{- with include "meshgate.valueVolumes" $root }}{{ trim . | nindent 2 }}{{ end }}
{{- end -}}

{{/* Takes (list ROOT NAME). Without the gateway's own label, so that its Service sends these pods no peer. */}}
{{- define "meshgate.commandLabels" -}}
{{- $labels := omit (include "meshgate.podLabels" (first .) | fromYaml) "meshgate.io/gateway" -}}
{{- toYaml (set $labels "meshgate.io/hook" (last .)) -}}
{{- end -}}
