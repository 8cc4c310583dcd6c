{{/* The ports that peers dial, as a JSON list. */}}
{{- define "meshgate.peerPorts" -}}
{{- $ports := list (merge (dict "name" "tls" "protocol" "TCP") .Values.ports.tls) -}}
{{- if .Values.ports.ws.enabled -}}
{{- $ports = append $ports (merge (dict "name" "ws" "protocol" "TCP") .Values.ports.ws) -}}
{{- end -}}
{{- if .Values.ports.tunnel.enabled -}}
{{- $ports = append $ports (merge (dict "name" "tunnel" "protocol" "UDP") .Values.ports.tunnel) -}}
{{- end -}}
{{- toJson $ports -}}
{{- end -}}

{{/* The namespaces named in the values, or the release's, as a JSON list. */}}
{{- define "meshgate.namespaces" -}}
{{- .Values.kubernetes.namespaces | default (list .Release.Namespace) | toJson -}}
{{- end -}}

{{/* Not empty when there is a load balancer address to copy into Ingresses. */}}
{{- define "meshgate.publishes" -}}
{{- if and .Values.kubernetes.enabled .Values.kubernetes.publishService (or (eq .Values.service.type "LoadBalancer") .Values.service.externalIPs) -}}
true
{{- end -}}
{{- end -}}

{{/* The config file takes a single value in place of a list, and splices nested lists. Takes (list VALUE), and gives JSON. */}}
{{- define "meshgate.flatten" -}}
{{- $flat := list -}}
{{- range . -}}
{{- if kindIs "slice" . -}}
{{- $flat = concat $flat (include "meshgate.flatten" . | fromJsonArray) -}}
{{- else if not (kindIs "invalid" .) -}}
{{- $flat = append $flat . -}}
{{- end -}}
{{- end -}}
{{- toJson ($flat | default list) -}}
{{- end -}}

{{/* A duration as the config file writes it, in whole seconds, rounded up. */}}
{{- define "meshgate.seconds" -}}
{{- $total := 0.0 -}}
{{- range regexFindAll "[0-9.]+\\s*[a-zµ]+" (toString . | lower) -1 -}}
{{- $unit := regexFind "[a-zµ]+" . -}}
{{- $size := get (dict "s" 1.0 "m" 60.0 "h" 3600.0 "d" 86400.0) (trunc 1 $unit) | default 0.0 -}}
{{- if regexMatch "^(ms|milli)" $unit }}{{ $size = 0.001 }}{{ end -}}
{{- $total = addf $total (mulf (regexFind "[0-9.]+" . | float64) $size) -}}
{{- end -}}
{{- ceil $total | int -}}
{{- end -}}

{{- define "meshgate.config" -}}
{{- $config := deepCopy (.Values.config | default dict) -}}
{{- $ports := .Values.ports -}}
{{- if not $config.listeners -}}
{{- $listeners := list (dict "address" (printf ":%d" (int $ports.tls.containerPort))) -}}
{{- if $ports.ws.enabled -}}
{{- $listeners = append $listeners (dict "address" (printf ":%d" (int $ports.ws.containerPort)) "protocol" "ws") -}}
{{- end -}}
{{- $_ := set $config "listeners" $listeners -}}
{{- end -}}
{{- if and $config.tunnel (not $config.tunnel.address) -}}
{{- $_ := set $config.tunnel "address" (printf ":%d" (int $ports.tunnel.containerPort)) -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}

{{/* networkPolicy.hopPorts and the ports of the backends in config.routes, as a JSON list. */}}
{{- define "meshgate.hopPorts" -}}
{{- $ports := list -}}
{{- range .Values.networkPolicy.hopPorts -}}
{{- $ports = append $ports (int .) -}}
{{- end -}}
{{- range include "meshgate.flatten" (list (.Values.config | default dict).routes) | fromJsonArray -}}
{{- range include "meshgate.flatten" (list .backends) | fromJsonArray -}}
{{- $ports = append $ports (regexFind ":[0-9]+/?$" (toString .) | trimAll ":/" | default "27199" | atoi) -}}
{{- end -}}
{{- end -}}
{{- uniq $ports | toJson -}}
{{- end -}}

{{/* The rules for a pod's way out. Takes (list ROOT PORTS-OF-HOPS). */}}
{{- define "meshgate.egress" -}}
{{- $values := (first .).Values -}}
{{- with last . }}
# Hops
- ports:
    {{- range . }}
    - {port: {{ int . }}, protocol: TCP}
    {{- end }}
{{- end }}
# DNS; OpenShift's listens on 5353
- ports:
    - {port: 53, protocol: UDP}
    - {port: 53, protocol: TCP}
    - {port: 5353, protocol: UDP}
    - {port: 5353, protocol: TCP}
{{- if and $values.kubernetes.enabled $values.networkPolicy.apiServerPorts }}
# The API server, which no selector can name
- ports:
    {{- range $values.networkPolicy.apiServerPorts }}
    - {port: {{ int . }}, protocol: TCP}
    {{- end }}
{{- end }}
{{- with $values.networkPolicy.extraEgress }}
{{- toYaml . | nindent 0 }}
{{- end }}
{{- end -}}
