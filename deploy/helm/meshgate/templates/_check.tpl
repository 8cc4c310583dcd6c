{{/*
Fails the rendering on a mistake in .Values.config, by files/config-keys.yaml. A running pod keeps its last
good config, so nothing else would fail the upgrade, and every pod would crash at its next start.
*/}}
{{- define "meshgate.checkConfig" -}}
{{- $known := .Files.Get "files/config-keys.yaml" | fromYaml -}}
{{- $check := dict "root" . "known" $known "taken" dict -}}
{{- include "meshgate.checkBlock" (list $check "" "config" (.Values.config | default dict)) -}}
{{- end -}}

{{/* Takes (list CHECK BLOCK-NAME PATH VALUE). */}}
{{- define "meshgate.checkBlock" -}}
{{- $check := index . 0 }}{{ $name := index . 1 }}{{ $path := index . 2 }}{{ $value := index . 3 -}}
{{- $keys := get $check.known.blocks $name -}}
{{- if kindIs "invalid" $value }}{{ $value = dict }}{{ end -}}
{{- $shortFor := get (dict "listeners[]" "address" "nodes[]" "name") $name -}}
{{- if and $shortFor (not (kindIs "map" $value)) }}{{ $value = dict $shortFor $value }}{{ end -}}
{{- if not (kindIs "map" $value) -}}
{{- fail (printf "%s: expected keys such as %s, but found %s" $path (keys $keys | sortAlpha | first) (toJson $value | trunc 80)) -}}
{{- end -}}
{{- $given := dict -}}
{{- range $written, $content := $value -}}
{{- $key := trim $written | lower -}}
{{- $here := printf "%s.%s" $path $written -}}
{{- $traits := get $keys $key | splitList " " -}}
{{- $inner := printf "%s.%s" $name $key | trimPrefix "." -}}
{{- if hasKey $given $key -}}
{{- fail (printf "%s: the key is given twice" $here) -}}
{{- else if and (not $name) (hasPrefix "x-" $key) -}}
{{- else if not (hasKey $keys $key) -}}
{{- fail (printf "%s: unknown key; a key here is one of %s" $here (keys $keys | sortAlpha | join ", ")) -}}
{{- else if has "block" $traits -}}
{{- include "meshgate.checkBlock" (list $check $inner $here $content) -}}
{{- else if has "blocks" $traits -}}
{{- range $i, $entry := include "meshgate.flatten" (list $content) | fromJsonArray -}}
{{- include "meshgate.checkBlock" (list $check (printf "%s[]" $inner) (printf "%s[%d]" $here $i) $entry) -}}
{{- end -}}
{{- else if has "list" $traits -}}
{{- $words := list -}}
{{- range include "meshgate.flatten" (list $content) | fromJsonArray -}}
{{- $words = concat $words (ternary (regexSplit "[,;\\s]+" (toString .) -1 | compact) (list .) (kindIs "string" .)) -}}
{{- end -}}
{{- if and (not $words) (or (has "required" $traits) (hasPrefix "allow_" $key)) -}}
{{- fail (printf "%s: the list is empty" $here) -}}
{{- end -}}
{{- include "meshgate.checkValues" (list $check (first $traits) $here $words) -}}
{{- else -}}
{{- include "meshgate.checkValues" (list $check (first $traits) $here (list $content)) -}}
{{- end -}}
{{- $_ := set $given $key $content -}}
{{- end -}}
{{- range $key, $traits := $keys -}}
{{- if and (contains "required" $traits) (not (hasKey $given $key)) -}}
{{- fail (printf "%s.%s is missing" $path $key) -}}
{{- end -}}
{{- end -}}
{{- include "meshgate.checkTogether" (list $check $name $path $given) -}}
{{- end -}}

{{/* The rules between a block's keys, and between blocks. Takes (list CHECK BLOCK-NAME PATH KEYS). */}}
{{- define "meshgate.checkTogether" -}}
{{- $check := index . 0 }}{{ $name := index . 1 }}{{ $path := index . 2 }}{{ $given := index . 3 -}}
{{- if eq $name "routes[]" -}}
{{- $host := regexReplaceAll "^(?:[a-z]+://)?(\\[.*\\]|[^:]*?)\\.?(:\\d+)?/?$" (toString $given.host | trim | lower) "${1}" | trimAll "[]" -}}
{{- include "meshgate.checkUnique" (list $check $path "host" $host) -}}
{{- if and (hasKey $given "relay") (regexMatch "^(?i)\\s*(false|f|no|n|off|0)\\s*$" (toString $given.mesh)) -}}
{{- fail (printf "%s.mesh: a relay carries only Receptor; remove either key" $path) -}}
{{- end -}}
{{- else if eq $name "nodes[]" -}}
{{- include "meshgate.checkUnique" (list $check $path "name" (toString $given.name | trim)) -}}
{{- else if eq $name "listeners[]" -}}
{{- $address := regexReplaceAll "^(\\*:|0\\.0\\.0\\.0:|\\[::\\]:|:)?(\\d+)$" (toString $given.address | trim) ":${2}" -}}
{{- if not (hasSuffix ":0" $address) }}{{ include "meshgate.checkUnique" (list $check $path "address" $address) }}{{ end -}}
{{- if and $given.trust_forwarded_from (ne (toString $given.protocol | trim | lower) "ws") -}}
{{- fail (printf "%s.trust_forwarded_from needs protocol: ws; for TLS, use accept_proxy_from" $path) -}}
{{- end -}}
{{- else if eq $name "routes[].relay" -}}
{{- $open := regexMatch "^(?i)\\s*(true|t|yes|y|on|1)\\s*$" (toString $given.allow_unauthenticated) -}}
{{- range list "cert" "key" "client_ca" -}}
{{- if not (or $open (hasKey $given .)) }}{{ fail (printf "%s.%s is missing, and allow_unauthenticated is not set" $path .) }}{{ end -}}
{{- end -}}
{{- if ne (hasKey $given "cert") (hasKey $given "key") -}}
{{- fail (printf "%s.%s is missing" $path (ternary "key" "cert" (hasKey $given "cert"))) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* Takes (list CHECK PATH KEY VALUE). */}}
{{- define "meshgate.checkUnique" -}}
{{- $taken := (first .).taken }}{{ $path := index . 1 }}{{ $key := index . 2 }}{{ $value := last . -}}
{{- $entry := printf "%s %s" $key $value -}}
{{- with get $taken $entry }}{{ fail (printf "%s.%s: %s is already given in %s" $path $key $value .) }}{{ end -}}
{{- $_ := set $taken $entry $path -}}
{{- end -}}

{{/* Takes (list CHECK KIND PATH VALUES). */}}
{{- define "meshgate.checkValues" -}}
{{- $check := index . 0 }}{{ $name := index . 1 }}{{ $path := index . 2 -}}
{{- $kind := get $check.known.kinds $name -}}
{{- $pattern := $kind.pattern -}}
{{- range $check.known.parts }}{{ $pattern = replace (first .) (last .) $pattern }}{{ end -}}
{{- range index . 3 -}}
{{- $text := toString . | trim -}}
{{- if or (has (kindOf .) (list "map" "slice" "invalid")) (not (regexMatch (printf "^(?i:%s)$" $pattern) $text)) (and $kind.except (regexMatch (printf "^(?s:%s)$" $kind.except) $text)) -}}
{{- fail (printf "%s: expected %s, but found %s" $path $kind.want (toJson . | trunc 28)) -}}
{{- end -}}
{{- if eq $name "path" }}{{ include "meshgate.checkMounted" (list $check.root $path $text) }}{{ end -}}
{{- end -}}
{{- end -}}

{{/* Takes (list ROOT PATH FILE). A file outside the chart's own folders may be in the image. */}}
{{- define "meshgate.checkMounted" -}}
{{- $values := (first .).Values -}}
{{- $file := ternary (last .) (printf "/etc/meshgate/config/%s" (last .)) (isAbs (last .)) | clean -}}
{{- $found := not (regexMatch "^/etc/meshgate/(certs|config)/" $file) -}}
{{- range $values.extraVolumeMounts -}}
{{- $found = or $found (hasPrefix (clean .mountPath) $file) -}}
{{- end -}}
{{- range $name, $source := $values.certificates -}}
{{- $folder := printf "/etc/meshgate/certs/%s/" $name -}}
{{- $found = or $found (and (hasPrefix $folder $file) (or (not $source.keys) (has (trimPrefix $folder $file) $source.keys))) -}}
{{- end -}}
{{- if not $found -}}
{{- fail (printf "%s: nothing is mounted at %s; certificates.NAME mounts a Secret's keys in /etc/meshgate/certs/NAME" (index . 1) $file) -}}
{{- end -}}
{{- end -}}
