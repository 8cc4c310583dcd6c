{{/* Never reads .Values.config: a config change must reach the running pods, not replace them. */}}
{{- define "meshgate.pod" -}}
metadata:
  labels:
    {{- include "meshgate.podLabels" . | nindent 4 }}
  {{- with .Values.podAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ include "meshgate.serviceAccountName" . | quote }}
  automountServiceAccountToken: {{ .Values.kubernetes.enabled }}
  {{- /* Service links would add MESHGATE_* variables, which is where meshgate reads its flags. */}}
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
  {{- with .Values.priorityClassName }}
  priorityClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.podSecurityContext }}
  securityContext:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" }}
  {{- with get $.Values $field }}
  {{ $field }}:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- end }}
  {{- if eq .Values.kind "Deployment" }}
  {{- include "meshgate.spread" . | nindent 2 }}
  {{- else if .Values.affinity }}
  affinity:
    {{- toYaml .Values.affinity | nindent 4 }}
  {{- end }}
  containers:
    - {{ include "meshgate.container" . | indent 6 | trim }}
  volumes:
    - name: config
      configMap:
        name: {{ include "meshgate.fullname" . | quote }}
    - name: run
      emptyDir:
        medium: Memory
        sizeLimit: 1Mi
    {{- with include "meshgate.valueVolumes" . }}{{ trim . | nindent 4 }}{{ end }}
{{- end -}}

{{/*
The scheduler scores no spread constraint on a node that lacks one of their keys. The anti-affinity
is what keeps pods apart in a cluster without zones.
*/}}
{{- define "meshgate.spread" -}}
{{- $selector := dict "matchLabels" (include "meshgate.selectorLabels" . | fromYaml) -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) -}}
{{- if not (hasKey $affinity "podAntiAffinity") -}}
{{- $term := dict "weight" 50 "podAffinityTerm" (dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $selector) -}}
{{- $_ := set $affinity "podAntiAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" (list $term)) -}}
{{- end -}}
affinity:
  {{- toYaml $affinity | nindent 2 }}
{{- with .Values.topologySpreadConstraints }}
topologySpreadConstraints:
  {{- range . }}
  {{- $own := dict "labelSelector" $selector "matchLabelKeys" (list "pod-template-hash") }}
  {{- list (ternary . (merge dict . $own) (hasKey . "labelSelector")) | toYaml | nindent 2 }}
  {{- end }}
{{- end }}
{{- end -}}

{{- define "meshgate.container" -}}
name: meshgate
image: {{ include "meshgate.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
args:
  - serve
  - --config=/etc/meshgate/config/meshgate.yaml
  - --metrics-listen=:{{ int .Values.ports.metrics.containerPort }}
  - --log-format={{ .Values.log.format }}
  - --log-level={{ .Values.log.level }}
  {{- if .Values.monitoring.statusPage }}
  - --status-page
  {{- end }}
  {{- with include "meshgate.clusterArgs" . }}{{ trim . | nindent 2 }}{{ end }}
  {{- if include "meshgate.publishes" . }}
  - --publish-service={{ .Release.Namespace }}/{{ include "meshgate.fullname" . }}
  {{- end }}
  {{- range .Values.extraArgs }}
  - {{ quote . }}
  {{- end }}
env:
  {{- /* A variable and not a flag, so that commands run by kubectl exec see it too. */}}
  - name: MESHGATE_CONTROL_SOCKET
    value: /run/meshgate/control.sock
  {{- /* A stopping pod leaves new peers to the next one, or serves them itself if that has to wait for it. */}}
  - name: {{ include "meshgate.hasSuccessor" . | empty | ternary "MESHGATE_KEEP_ACCEPTING" "MESHGATE_SUCCESSOR" }}
    value: "true"
  {{- with .Values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
ports:
  {{- range include "meshgate.peerPorts" . | fromJsonArray }}
  - name: {{ .name }}
    containerPort: {{ .containerPort }}
    protocol: {{ .protocol }}
    {{- with .hostPort }}
    hostPort: {{ . }}
    {{- end }}
  {{- end }}
  - name: metrics
    containerPort: {{ int .Values.ports.metrics.containerPort }}
    protocol: TCP
{{- range $field := list "startupProbe" "readinessProbe" "livenessProbe" "resources" "securityContext" }}
{{- with get $.Values $field }}
{{ $field }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- /* Whole folders: the kubelet never updates a subPath mount. */}}
volumeMounts:
  - name: config
    mountPath: /etc/meshgate/config
    readOnly: true
  - name: run
    mountPath: /run/meshgate
  {{- with include "meshgate.valueMounts" . }}{{ trim . | nindent 2 }}{{ end }}
{{- end -}}

{{- define "meshgate.clusterArgs" -}}
{{- if .Values.kubernetes.enabled }}
- --kubernetes
{{- if .Values.kubernetes.allNamespaces }}
- --all-namespaces
{{- end }}
{{- range .Values.kubernetes.namespaces }}
- --namespace={{ . }}
{{- end }}
{{- range .Values.kubernetes.ingressClasses }}
- --ingress-class={{ . }}
{{- end }}
{{- range (.Values.rbac | default dict).omitGroups }}
- --skip-api-group={{ . }}
{{- end }}
{{- end }}
{{- end -}}

{{/* The volumes that the values ask for. */}}
{{- define "meshgate.valueVolumes" -}}
{{- range $name, $source := .Values.certificates }}
- name: certs-{{ $name }}
  secret:
    secretName: {{ quote $source.secretName }}
    {{- with $source.keys }}
    items:
      {{- range . }}
      - key: {{ quote . }}
        path: {{ quote . }}
      {{- end }}
    {{- end }}
{{- end }}
{{- with .Values.extraVolumes }}
{{- toYaml . | nindent 0 }}
{{- end }}
{{- end -}}

{{- define "meshgate.valueMounts" -}}
{{- range $name, $_ := .Values.certificates }}
- name: certs-{{ $name }}
  mountPath: /etc/meshgate/certs/{{ $name }}
  readOnly: true
{{- end }}
{{- with .Values.extraVolumeMounts }}
{{- toYaml . | nindent 0 }}
{{- end }}
{{- end -}}
