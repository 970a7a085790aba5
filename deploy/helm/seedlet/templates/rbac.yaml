apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "seedlet.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}

{{- if .Values.rbac.create }}
{{- $config := include "seedlet.config" . | fromJson }}
{{- $rows := "" }}
{{- if not (include "seedlet.seed" .) }}
  {{- $rows = include "seedlet.inTheGarden" $config }}
{{- end }}
{{- if dig "seeds" "kubeconfigs" dict $config | values | has "in-cluster" }}
  {{- $rows = print $rows (include "seedlet.inASeed" $config) }}
{{- end }}

{{- $byNamespace := dict }}
{{- range fromYamlArray $rows }}
  {{- $rule := dict "apiGroups" (list (.group | default "")) "resources" .resources "verbs" .verbs }}
  {{- with .name }}{{ $_ := set $rule "resourceNames" (list .) }}{{ end }}
  {{- $namespace := .namespace | default "" | trimAll "*" }}
  {{- $_ := set $byNamespace $namespace (append (dig $namespace list $byNamespace) $rule) }}
{{- end }}

{{- $name := include "seedlet.name" . }}
{{- range $namespace, $rules := $byNamespace }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- /* A gardenlet keeps one object of each kind and name from a file, whatever their namespaces. */}}
{{- /* The dot keeps clear of seedlet-garden, the name that `seedlet rbac` uses. */}}
{{- $role := list $name $namespace | compact | join "." }}
{{- $metadata := dict "name" $role "labels" (include "seedlet.labels" $ | fromYaml) }}
{{- with $namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- uniq $rules | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $role }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }} }
{{- end }}
{{- end }}
