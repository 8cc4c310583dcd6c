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

{{/* Not empty when a pod takes a port of its node. */}}
{{- define "meshgate.hasHostPort" -}}
{{- range include "meshgate.peerPorts" . | fromJsonArray }}{{ if .hostPort }}true{{ end }}{{ end -}}
{{- end -}}

{{/* A new pod starts before an old one stops, unless it needs the old one's node or host port. */}}
{{- define "meshgate.strategy" -}}
{{- $surge := and (eq .Values.kind "Deployment") (not (include "meshgate.hasHostPort" .)) -}}
{{- $oneAtATime := dict "type" "RollingUpdate" "rollingUpdate" (dict "maxSurge" (ternary 1 0 $surge) "maxUnavailable" (ternary 0 1 $surge)) -}}
{{- .Values.updateStrategy | default $oneAtATime | toYaml -}}
{{- end -}}

{{/*
Not empty when another pod can start while an old one drains. A Deployment does not count a pod that is
stopping, whatever its maxSurge; a DaemonSet and the Recreate strategy wait for it to go.
*/}}
{{- define "meshgate.hasSuccessor" -}}
{{- $strategy := include "meshgate.strategy" . | fromYaml -}}
{{- $surges := not (has (toString ($strategy.rollingUpdate | default dict).maxSurge) (list "<nil>" "0" "0%")) -}}
{{- if and (not (include "meshgate.hasHostPort" .)) (ternary (ne (toString $strategy.type) "Recreate") $surges (eq .Values.kind "Deployment")) -}}
true
{{- end -}}
{{- end -}}

{{/* The hops that have a sidecar, as a JSON list. */}}
{{- define "meshgate.sidecars" -}}
{{- $route := .Values.tlsRoute | default dict -}}
{{- append (.Values.sidecars | default list) (and $route.enabled $route.sidecarOf) | compact | uniq | toJson -}}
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

{{/* A duration as the config file writes it, in whole seconds, rounded down. */}}
{{- define "meshgate.seconds" -}}
{{- $total := 0.0 -}}
{{- range regexFindAll "[0-9.]+\\s*[a-zµ]+" (toString . | lower) -1 -}}
{{- $unit := regexFind "[a-zµ]+" . -}}
{{- $size := get (dict "s" 1.0 "m" 60.0 "h" 3600.0 "d" 86400.0) (trunc 1 $unit) | default 0.0 -}}
{{- if regexMatch "^(ms|milli)" $unit }}{{ $size = 0.001 }}{{ end -}}
{{- $total = addf $total (mulf (regexFind "[0-9.]+" . | float64) $size) -}}
{{- end -}}
{{- floor $total | int -}}
{{- end -}}

{{/*
The seconds of the grace period that are left for transfers after the drain. Ten go to taking the pod out of
its Service, pacing the closes, and exiting.
*/}}
{{- define "meshgate.transferRoom" -}}
{{- $drain := dig "drain" "25s" (include "meshgate.timeouts" . | fromYaml) -}}
{{- sub (int .Values.terminationGracePeriodSeconds) (add 10 (include "meshgate.seconds" $drain)) -}}
{{- end -}}

{{/* The config in the values as YAML, with keys in lower case, as meshgate reads them. */}}
{{- define "meshgate.givenConfig" -}}
{{- $config := deepCopy (.Values.config | default dict) -}}
{{- include "meshgate.lowerKeys" $config -}}
{{- toYaml $config -}}
{{- end -}}

{{- define "meshgate.lowerKeys" -}}
{{- if kindIs "map" . -}}
{{- range $key, $value := . -}}
{{- $_ := set (unset $ $key) (trim $key | lower) $value -}}
{{- if $value }}{{ include "meshgate.lowerKeys" $value }}{{ end -}}
{{- end -}}
{{- else if kindIs "slice" . -}}
{{- range compact . }}{{ include "meshgate.lowerKeys" . }}{{ end -}}
{{- end -}}
{{- end -}}

{{- define "meshgate.timeouts" -}}
{{- (include "meshgate.givenConfig" . | fromYaml).timeouts | default dict | toYaml -}}
{{- end -}}

{{- define "meshgate.config" -}}
{{- $config := include "meshgate.givenConfig" . | fromYaml -}}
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
{{- /* meshgate's own transfer_drain is 4 minutes. */ -}}
{{- $timeouts := include "meshgate.timeouts" . | fromYaml -}}
{{- $room := include "meshgate.transferRoom" . | int -}}
{{- if and (lt $room 240) (not (hasKey $timeouts "transfer_drain")) -}}
{{- $_ := set $config "timeouts" (set $timeouts "transfer_drain" (printf "%ds" $room)) -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}

{{/* networkPolicy.hopPorts, the port of sidecars, and those of the backends in config.routes, as a JSON list. */}}
{{- define "meshgate.hopPorts" -}}
{{- $ports := list -}}
{{- range .Values.networkPolicy.hopPorts -}}
{{- $ports = append $ports (int .) -}}
{{- end -}}
{{- range include "meshgate.flatten" (list (include "meshgate.givenConfig" . | fromYaml).routes) | fromJsonArray -}}
{{- range include "meshgate.flatten" (list .backends) | fromJsonArray -}}
{{- range regexSplit "[,;\\s]+" (toString .) -1 | compact -}}
{{- $ports = append $ports (regexFind "^([a-zA-Z]+://)?(\\[.*\\]|[^:]*):[0-9]+/?$" . | regexFind ":[0-9]+/?$" | trimAll ":/" | default "27199" | atoi) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- /* Any hop in the cluster may be given a sidecar, which the pods then follow. */ -}}
{{- if or .Values.kubernetes.enabled (include "meshgate.sidecars" . | fromJsonArray) }}{{ $ports = append $ports 8443 }}{{ end -}}
{{- uniq $ports | toJson -}}
{{- end -}}

{{/*
The ports that lead to config.awx.url, as a JSON list. A policy sees a pod's port and not its Service's, so the URL's
own is joined by those of AWX's web pods (8052, 8053), and of the ingress controllers that may stand before them.
*/}}
{{- define "meshgate.awxPorts" -}}
{{- $ports := list -}}
{{- with (include "meshgate.givenConfig" . | fromYaml).awx -}}
{{- $url := toString .url | trim | lower -}}
{{- $usual := ternary (list 80 8052 8000 8080) (list 443 8052 8053 8443) (hasPrefix "http://" $url) -}}
{{- $host := regexReplaceAll "^([a-z]+://)?([^/?#]*).*$" $url "${2}" -}}
{{- $ports = prepend (rest $usual) (regexFind ":[0-9]+$" $host | trimPrefix ":" | atoi | default (first $usual)) -}}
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
{{- with include "meshgate.awxPorts" (first .) | fromJsonArray }}
# AWX
- ports:
    {{- range . }}
    - {port: {{ int . }}, protocol: TCP}
    {{- end }}
{{- end }}
{{- with $values.networkPolicy.extraEgress }}
{{- toYaml . | nindent 0 }}
{{- end }}
{{- end -}}
