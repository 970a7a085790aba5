{{- define "seedlet.name" -}}
{{ contains "seedlet" .Release.Name | ternary .Release.Name (print .Release.Name "-seedlet") | trunc 58 | trimSuffix "-" }}
{{- end }}

{{- define "seedlet.labels" -}}
app.kubernetes.io/name: seedlet
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "seedlet.metadata" -}}
name: {{ include "seedlet.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "seedlet.labels" . | nindent 2 }}
{{- end }}

{{/* Empty in the garden. */}}
{{- define "seedlet.seed" -}}
{{ .Values.seedName | default (dig "seed" "name" "" (.Values.gardener | default dict)) }}
{{- end }}

{{/* Empty while the fleet API is off. */}}
{{- define "seedlet.servesFleet" -}}
{{ with include "seedlet.config" . | fromJson }}{{ if or .fleet.resources .fleet.on_demand (dig "problems" "enabled" false .) }}true{{ end }}{{ end }}
{{- end }}

{{/* The whole config as JSON: the chart's defaults, then `config`, then the values that have names of their own. */}}
{{- define "seedlet.config" -}}
{{- if lt (int .Values.shards) 1 }}{{ fail "shards must be at least 1" }}{{ end }}
{{- $config := dict
  "admin" (dict "listen" "[::]:2790")
  "fleet" (dict "listen" "[::]:2791")
  "coordination" (dict "name" (include "seedlet.name" .) "namespace" .Release.Namespace) }}
{{- with include "seedlet.seed" . }}
  {{- $_ := set $config "seeds" (dict "names" (list .) "kubeconfigs" (dict . "in-cluster")) }}
  {{- /* Gardener lets an extension have Leases nowhere else. */}}
  {{- $_ := set $config.coordination "namespace" (print "seed-" .) }}
{{- end }}
{{- $config = mergeOverwrite $config (deepCopy .Values.config) }}
{{- range $key, $value := .Values.fleet }}
  {{- if or $value (ne $key "resources") }}{{ $_ := set $config.fleet $key $value }}{{ end }}
{{- end }}
{{- if .Values.history.enabled }}
  {{- $config = mergeOverwrite $config (dict "history" (dict "path" "/var/lib/seedlet-history/history")) }}
  {{- if and .Values.history.existingClaim (gt (mul .Values.replicas .Values.shards) 1) }}
    {{- fail "history.existingClaim needs replicas: 1 and shards: 1, since a history has one writer" }}
  {{- end }}
{{- end }}
{{- $_ := set $config "read_only" .Values.readOnly }}
{{- $_ := set $config.coordination "enabled" true }}
{{- $_ := set $config.coordination "shards" (int .Values.shards) }}
{{- toJson $config }}
{{- end }}

{{/* Helm's toToml writes 200 as 200.0, which is no integer. */}}
{{- define "seedlet.toml" -}}
{{- range $key, $value := . }}{{ if not (kindIs "map" $value) -}}
{{ $key }} = {{ include "seedlet.tomlValue" $value }}
{{ end }}{{ end }}
{{- range $name, $table := . }}{{ if kindIs "map" $table }}
[{{ $name }}]
{{ range $key, $value := $table -}}
{{ $key }} = {{ include "seedlet.tomlValue" $value }}
{{ end }}{{ end }}{{ end }}
{{- end }}

{{- define "seedlet.tomlValue" -}}
{{- $parts := list }}
{{- if kindIs "map" . }}
  {{- range $key, $value := . }}
    {{- $parts = append $parts (printf "%q = %s" $key (include "seedlet.tomlValue" $value)) }}
  {{- end }}
  {{- printf "{ %s }" (join ", " $parts) }}
{{- else if kindIs "slice" . }}
  {{- range . }}{{ $parts = append $parts (include "seedlet.tomlValue" .) }}{{ end }}
  {{- printf "[%s]" (join ", " $parts) }}
{{- else }}
  {{- toJson . }}
{{- end }}
{{- end }}
