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

{{/* The config file takes a single value in place of a list. This gives a JSON list for either. */}}
{{- define "meshgate.asList" -}}
{{- ternary . (compact (list .)) (kindIs "slice" .) | toJson -}}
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
{{- range include "meshgate.asList" (.Values.config | default dict).routes | fromJsonArray -}}
{{- range include "meshgate.asList" .backends | fromJsonArray -}}
{{- $ports = append $ports (regexFind ":[0-9]+/?$" (toString .) | trimAll ":/" | default "27199" | atoi) -}}
{{- end -}}
{{- end -}}
{{- uniq $ports | toJson -}}
{{- end -}}
