{{- /* Refuses what the schema cannot: values that are each valid, but together make a gateway that does not work. */ -}}
{{- include "meshgate.checkConfig" . -}}
{{- $config := include "meshgate.config" . | fromYaml -}}
{{- $tlsRoute := .Values.tlsRoute | default dict -}}

{{- if hasKey (include "meshgate.podLabels" . | fromYaml) "app.kubernetes.io/name" -}}
{{- fail "podLabels and commonLabels may not set app.kubernetes.io/name: a hop's Service selects pods by that label" -}}
{{- end -}}

{{- if and .Values.kubernetes.allNamespaces .Values.kubernetes.namespaces -}}
{{- fail "set kubernetes.allNamespaces or kubernetes.namespaces, not both" -}}
{{- end -}}

{{- if and (not .Values.kubernetes.enabled) (not $config.routes) (not .Values.extraArgs) (not .Values.extraEnv) (not $tlsRoute.sidecarOf) -}}
{{- fail "kubernetes.enabled is false and config.routes is empty, so there is nothing to serve" -}}
{{- end -}}

{{- if .Values.autoscaling.enabled -}}
{{- if eq .Values.kind "DaemonSet" -}}
{{- fail "autoscaling.enabled needs kind: Deployment" -}}
{{- end -}}
{{- if gt (int .Values.autoscaling.minReplicas) (int .Values.autoscaling.maxReplicas) -}}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" -}}
{{- end -}}
{{- end -}}

{{- if and .Values.hopNetworkPolicy.enabled (not .Values.hopNetworkPolicy.hops) -}}
{{- fail "hopNetworkPolicy.enabled needs hopNetworkPolicy.hops: the names of your AWXMeshIngresses" -}}
{{- end -}}

{{- if and .Values.ports.tunnel.enabled (not $config.tunnel) -}}
{{- fail "ports.tunnel.enabled needs config.tunnel, with cert, key and client_ca" -}}
{{- end -}}

{{- if and .Values.sidecars $config.tunnel -}}
{{- fail "set sidecars or config.tunnel, not both: a pod with a tunnel block would hold the links that it should pass on" -}}
{{- end -}}

{{- if and $tlsRoute.enabled (not (and $tlsRoute.parentRefs $tlsRoute.hostnames)) -}}
{{- fail "tlsRoute.enabled needs tlsRoute.parentRefs, which names your Gateway, and tlsRoute.hostnames, the names that peers dial" -}}
{{- end -}}

{{- /* Each open port must be its own, and must have a listener behind it. */ -}}
{{- $bound := dict "TCP" list "UDP" (list (toString ($config.tunnel | default dict).address)) -}}
{{- range include "meshgate.flatten" (list $config.listeners) | fromJsonArray -}}
{{- $address := . -}}
{{- if kindIs "map" . }}{{ $address = .address }}{{ end -}}
{{- $_ := set $bound "TCP" (append $bound.TCP (toString $address)) -}}
{{- end -}}
{{- $taken := dict (printf "containerPort %d/TCP" (int .Values.ports.metrics.containerPort)) "metrics" -}}
{{- range $port := include "meshgate.peerPorts" . | fromJsonArray -}}
{{- range $field := list "containerPort" "servicePort" -}}
{{- $key := printf "%s %d/%s" $field (int (get $port $field)) $port.protocol -}}
{{- if hasKey $taken $key -}}
{{- fail (printf "ports.%s and ports.%s both have %s" (get $taken $key) $port.name $key) -}}
{{- end -}}
{{- $_ := set $taken $key $port.name -}}
{{- end -}}
{{- $number := int $port.containerPort -}}
{{- if not (regexMatch (printf "(^|[: ])%d( |$)" $number) (join " " (get $bound $port.protocol))) -}}
{{- $setting := ternary "config.listeners" "config.tunnel.address" (eq $port.protocol "TCP") -}}
{{- fail (printf "%s must have the address \":%d\", because the Service sends peers to ports.%s.containerPort" $setting $number $port.name) -}}
{{- end -}}
{{- end -}}

{{- $timeouts := include "meshgate.timeouts" . | fromYaml -}}
{{- $short := sub (include "meshgate.seconds" (dig "transfer_drain" "0s" $timeouts)) (include "meshgate.transferRoom" .) -}}
{{- if gt $short 0 -}}
{{- $waits := printf "config.timeouts.drain (%v)" (dig "drain" "25s" $timeouts) -}}
{{- with $timeouts.transfer_drain }}{{ $waits = printf "%s and config.timeouts.transfer_drain (%v)" $waits . }}{{ end -}}
{{- fail (printf "terminationGracePeriodSeconds must be at least %d, or pods are killed before the end of %s" (add .Values.terminationGracePeriodSeconds $short) $waits) -}}
{{- end -}}
