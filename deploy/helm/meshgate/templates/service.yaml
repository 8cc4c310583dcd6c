{{- $service := .Values.service -}}
{{- $external := ne $service.type "ClusterIP" -}}
{{- $fields := list "externalIPs" "ipFamilyPolicy" "ipFamilies" -}}
{{- if or $external $service.externalIPs -}}
{{- $fields = append $fields "externalTrafficPolicy" -}}
{{- end -}}
{{- if eq $service.type "LoadBalancer" -}}
{{- $fields = concat $fields (list "loadBalancerClass" "loadBalancerIP" "loadBalancerSourceRanges") -}}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "meshgate.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "meshgate.labelsWith" (list . $service.labels) | nindent 4 }}
  {{- with $service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  {{- range $field := $fields }}
  {{- with get $service $field }}
  {{- dict $field . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  selector:
    {{- include "meshgate.selectorLabels" . | nindent 4 }}
  ports:
    {{- range include "meshgate.peerPorts" . | fromJsonArray }}
    - name: {{ .name }}
      port: {{ .servicePort }}
      targetPort: {{ .name }}
      protocol: {{ .protocol }}
      {{- if and $external .nodePort }}
      nodePort: {{ .nodePort }}
      {{- end }}
    {{- end }}
