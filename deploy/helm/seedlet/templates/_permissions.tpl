{{/*
What `seedlet rbac` prints, as rows of a table. This mirrors permissions.rs: change the two together.
Each template takes the config. A row without a namespace, or with "*", holds in the whole cluster.
*/}}

{{- define "seedlet.anyConnection" }}
- { verbs: [list, watch], group: apiextensions.k8s.io, resources: [customresourcedefinitions] }
- { verbs: [list, watch], group: apiregistration.k8s.io, resources: [apiservices] }
- { verbs: [get], resources: [namespaces], name: kube-system }
{{- end }}

{{/* What each worker may do: write, observe, or nothing. */}}
{{- define "seedlet.workers" }}
{{- $hasGardener := not .sources }}
{{- range .sources }}{{ if eq .kind "gardener" }}{{ $hasGardener = true }}{{ end }}{{ end }}
hasGardener: {{ $hasGardener }}
{{- range list "installation_required" "shoot_state" "network_policy" }}
  {{- $mode := dig "workers" . "mode" "auto" $ }}
  {{- if not (kindIs "string" $mode) }}{{ fail (printf "config.workers.%s.mode: write \"off\" in quotes" .) }}{{ end }}
  {{- if and $.read_only (eq . "shoot_state") (eq $mode "auto") }}{{ $mode = "off" }}{{ end }}
{{ . }}: {{ if or (not $hasGardener) (eq $mode "off") }}""{{ else if or $.read_only (eq $mode "observe") }}observe{{ else }}write{{ end }}
{{- end }}
{{- end }}

{{- define "seedlet.inTheGarden" }}
{{- $workers := include "seedlet.workers" . | fromYaml }}
{{- include "seedlet.anyConnection" . }}
- { verbs: [get, list, create, update], group: coordination.k8s.io, resources: [leases], namespace: {{ quote .coordination.namespace }} }
{{- if $workers.hasGardener }}
  {{- include "seedlet.gardenerSeeds" . }}
  {{- if and (not .read_only) (dig "garden" "events" true .) }}
- { verbs: [create], resources: [events], namespace: default }
  {{- end }}
{{- end }}
{{- range .sources }}
  {{- if .kubeconfig }}
  {{- else if eq .kind "secrets" }}
- { verbs: [list, watch], resources: [secrets], namespace: {{ dig "namespace" "default" . | quote }} }
  {{- else if eq .kind "shoots" }}
- { verbs: [list, watch], group: core.gardener.cloud, resources: [shoots], namespace: {{ dig "namespace" "" . | quote }} }
- verbs: [create]
  group: core.gardener.cloud
  resources: [shoots/{{ dig "access" "viewer" . }}kubeconfig]
  namespace: {{ dig "namespace" "" . | quote }}
  {{- else if eq .kind "cluster-profile" }}
- { verbs: [list, watch], group: multicluster.x-k8s.io, resources: [clusterprofiles], namespace: {{ dig "namespace" "" . | quote }} }
  {{- else if eq .kind "argocd" }}
- { verbs: [list, watch], resources: [secrets], namespace: {{ dig "namespace" "argocd" . | quote }} }
  {{- else if eq .kind "cluster-api" }}
- { verbs: [list, watch], group: cluster.x-k8s.io, resources: [clusters], namespace: {{ dig "namespace" "" . | quote }} }
- { verbs: [get, list, watch], resources: [secrets], namespace: {{ dig "namespace" "" . | quote }} }
  {{- end }}
{{- end }}
{{- with $workers.installation_required }}
- { verbs: [list, watch], group: core.gardener.cloud, resources: [controllerinstallations] }
- { verbs: [get, list, watch], group: core.gardener.cloud, resources: [controllerregistrations] }
  {{- if eq . "write" }}
- { verbs: [patch], group: core.gardener.cloud, resources: [controllerinstallations/status] }
  {{- end }}
{{- end }}
{{- with $workers.shoot_state }}
- { verbs: [get], group: core.gardener.cloud, resources: [shoots] }
- { verbs: [get{{ if eq . "write" }}, patch{{ end }}], group: core.gardener.cloud, resources: [shootstates] }
{{- end }}
{{- if and (or .fleet.resources .fleet.on_demand (dig "problems" "enabled" false .)) (eq (dig "authentication" "token" .fleet) "garden") }}
- { verbs: [create], group: authentication.k8s.io, resources: [tokenreviews] }
- { verbs: [create], group: authorization.k8s.io, resources: [subjectaccessreviews] }
{{- end }}
{{- end }}

{{- define "seedlet.gardenerSeeds" }}
- { verbs: [list, watch], group: core.gardener.cloud, resources: [seeds] }
{{- $seeds := .seeds | default dict }}
{{- $needsCredentials := not $seeds.names }}
{{- range $seeds.names }}{{ if not (dig "kubeconfigs" . "" $seeds) }}{{ $needsCredentials = true }}{{ end }}{{ end }}
{{- if $needsCredentials }}
  {{- $pattern := $seeds.secret | default "garden/" | splitList "/" | first }}
  {{- $namespaces := list "garden" }}
  {{- if not (contains "{name}" $pattern) }}
    {{- $namespaces = append $namespaces $pattern }}
  {{- else }}
    {{- range $seeds.names }}{{ $namespaces = append $namespaces (replace "{name}" . $pattern) }}
    {{- else }}{{ $namespaces = list "" }}{{ end }}
  {{- end }}
  {{- if not (dig "read_secrets" (or (not .read_only) (hasKey $seeds "secret")) $seeds) }}{{ $namespaces = list }}{{ end }}
  {{- range uniq $namespaces }}
- { verbs: [get, list, watch], resources: [secrets], namespace: {{ quote . }} }
  {{- end }}
  {{- $access := $seeds.shoot_access | default "auto" }}
  {{- if eq $access "auto" }}
    {{- $workers := include "seedlet.workers" . | fromYaml }}
    {{- $access = or $workers.shoot_state (eq $workers.network_policy "write") | empty | ternary "viewer" "admin" }}
    {{- range .fleet.resources }}
      {{- if include "seedlet.ruleName" . | regexMatch `^secrets?(\.v1\.?|\.)?$` }}{{ $access = "admin" }}{{ end }}
    {{- end }}
    {{- range .programs }}{{ if and .writes (not $.read_only) }}{{ $access = "admin" }}{{ end }}{{ end }}
  {{- end }}
- { verbs: [get], group: seedmanagement.gardener.cloud, resources: [managedseeds], namespace: garden }
- { verbs: [list, watch], group: core.gardener.cloud, resources: [shoots], namespace: garden }
- { verbs: [create], group: core.gardener.cloud, resources: [shoots/{{ $access }}kubeconfig], namespace: garden }
{{- end }}
{{- end }}

{{- define "seedlet.inASeed" }}
{{- $workers := include "seedlet.workers" . | fromYaml }}
{{- include "seedlet.anyConnection" . }}
{{- range .fleet.resources }}{{ include "seedlet.cached" . }}{{ end }}
{{- if or .fleet.on_demand (dig "problems" "enabled" false .) }}
- { verbs: [list, watch], group: "*", resources: ["*"] }
{{- end }}
{{- if and (or .fleet.resources .fleet.on_demand (dig "problems" "enabled" false .)) .fleet.logs }}
- { verbs: [get], resources: [pods/log] }
{{- end }}
{{- if or $workers.installation_required $workers.shoot_state $workers.network_policy }}
- { verbs: [get], resources: [configmaps], namespace: kube-system, name: cluster-identity }
{{- end }}
{{- if or $workers.installation_required $workers.shoot_state }}
- verbs: [{{ if $workers.shoot_state }}get, {{ end }}list, watch]
  group: extensions.gardener.cloud
  resources: [backupentries, containerruntimes, controlplanes, dnsrecords, extensions, infrastructures, networks,
    operatingsystemconfigs, selfhostedshootexposures, workers]
{{- end }}
{{- if $workers.installation_required }}
- { verbs: [list, watch], group: extensions.gardener.cloud, resources: [backupbuckets, bastions] }
- { verbs: [list, watch], group: dns.gardener.cloud, resources: [dnsproviders] }
{{- end }}
{{- if $workers.shoot_state }}
- { verbs: [list, watch], group: extensions.gardener.cloud, resources: [clusters] }
- { verbs: [get], resources: [configmaps, secrets] }
{{- end }}
{{- with $workers.network_policy }}
- { verbs: [list, watch{{ if eq . "write" }}, create, patch, delete{{ end }}], group: networking.k8s.io, resources: [networkpolicies] }
- { verbs: [get, list, watch], resources: [namespaces] }
- { verbs: [get, list, watch], resources: [endpoints], namespace: default, name: kubernetes }
{{- end }}
{{- end }}

{{- define "seedlet.ruleName" }}{{ if kindIs "map" . }}{{ lower .name }}{{ else }}{{ lower . }}{{ end }}{{ end }}

{{/* The rows for one entry of fleet.resources, which is NAME[.VERSION][.GROUP] or a table with such a name. */}}
{{- define "seedlet.cached" }}
{{- $parts := include "seedlet.ruleName" . | splitList "." }}
{{- $name := first $parts }}
{{- $isQualified := gt (len $parts) 1 }}
{{- $group := regexReplaceAll `^v\d+((alpha|beta)\d*)?(\.|$)` (rest $parts | join ".") "" }}
{{- $isBuiltIn := false }}
{{- $isNamespaced := true }}
{{- range include "seedlet.builtIn" . | fromYamlArray }}
  {{- $names := list .plural (.singular | default (trimSuffix "s" .plural)) .short }}
  {{- $itsGroup := .group | default "" }}
  {{- if and (not $isBuiltIn) (has $name $names) (or (not $isQualified) (eq $group $itsGroup)) }}
    {{- $isBuiltIn = true }}
    {{- $isNamespaced = not .clusterWide }}
    {{- $name = .plural }}
    {{- $group = $itsGroup }}
  {{- end }}
{{- end }}
{{- if not (or $isBuiltIn $isQualified) }}{{ fail (printf "fleet.resources: write %q as PLURAL.GROUP" $name) }}{{ end }}
{{- $namespaces := list "" }}
{{- if and (kindIs "map" .) $isNamespaced }}
  {{- $namespaces = .namespaces | default $namespaces }}
{{- end }}
{{- range $namespaces }}
- { verbs: [list, watch], group: {{ quote $group }}, resources: [{{ quote $name }}], namespace: {{ quote . }} }
{{- end }}
{{- end }}

{{/* The resources that need no group, as in built_in.rs. Of two with one name, the earlier is taken. */}}
{{- define "seedlet.builtIn" }}
- { plural: configmaps, short: cm }
- { plural: endpoints, singular: endpoints, short: ep }
- { plural: events, short: ev }
- { plural: limitranges, short: limits }
- { plural: namespaces, short: ns, clusterWide: true }
- { plural: nodes, short: "no", clusterWide: true }
- { plural: persistentvolumeclaims, short: pvc }
- { plural: persistentvolumes, short: pv, clusterWide: true }
- { plural: pods, short: po }
- { plural: replicationcontrollers, short: rc }
- { plural: resourcequotas, short: quota }
- { plural: secrets }
- { plural: serviceaccounts, short: sa }
- { plural: services, short: svc }
- { group: apps, plural: daemonsets, short: ds }
- { group: apps, plural: deployments, short: deploy }
- { group: apps, plural: replicasets, short: rs }
- { group: apps, plural: statefulsets, short: sts }
- { group: autoscaling, plural: horizontalpodautoscalers, short: hpa }
- { group: batch, plural: cronjobs, short: cj }
- { group: batch, plural: jobs }
- { group: coordination.k8s.io, plural: leases }
- { group: discovery.k8s.io, plural: endpointslices }
- { group: events.k8s.io, plural: events, short: ev }
- { group: networking.k8s.io, plural: ingresses, singular: ingress, short: ing }
- { group: networking.k8s.io, plural: ingressclasses, singular: ingressclass, clusterWide: true }
- { group: networking.k8s.io, plural: networkpolicies, singular: networkpolicy, short: netpol }
- { group: policy, plural: poddisruptionbudgets, short: pdb }
- { group: rbac.authorization.k8s.io, plural: clusterroles, clusterWide: true }
- { group: rbac.authorization.k8s.io, plural: clusterrolebindings, clusterWide: true }
- { group: rbac.authorization.k8s.io, plural: roles }
- { group: rbac.authorization.k8s.io, plural: rolebindings }
- { group: storage.k8s.io, plural: storageclasses, singular: storageclass, short: sc, clusterWide: true }
{{- end }}
