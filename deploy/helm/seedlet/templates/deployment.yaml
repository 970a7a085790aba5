{{- $name := include "seedlet.name" . }}
{{- $config := include "seedlet.config" . | fromJson }}
{{- $servesFleet := include "seedlet.servesFleet" . }}
{{- $adminPort := splitList ":" $config.admin.listen | last }}
{{- $annotations := dict "checksum/config" (toJson $config | sha256sum) }}
{{- /* Beside a ServiceMonitor, these could have each Pod scraped twice. */}}
{{- if not .Values.serviceMonitor.enabled }}
  {{- $_ := set $annotations "prometheus.io/scrape" "true" }}
  {{- $_ := set $annotations "prometheus.io/port" $adminPort }}
  {{- $_ := set $annotations "prometheus.io/name" $name }}
{{- end }}
{{- $annotations = mergeOverwrite $annotations (.Values.podAnnotations | default dict) }}
{{- range $shard := until (int .Values.shards) }}
{{- $labels := printf "%s\nseedlet.dev/shard: \"%d\"" (include "seedlet.labels" $) $shard }}
{{- with $.Values }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-{{ $shard }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- nindent 4 $labels }}
spec:
  replicas: {{ int .replicas }}
  selector:
    matchLabels: {{- nindent 6 $labels }}
  {{- if and .history.enabled .history.existingClaim }}
  # A history has one writer, and the new Pod starts warm from it.
  strategy:
    rollingUpdate: { maxUnavailable: 1, maxSurge: 0 }
  {{- else }}
  # An old replica stays until a new one has filled its cache.
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  {{- end }}
  template:
    metadata:
      labels:
        {{- nindent 8 $labels }}
        {{- with .podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations: {{- toYaml $annotations | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      # Their variables would start with SEEDLET_, like the config's.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- nindent 14 $labels }}
      {{- range $key, $value := pick . "initContainers" "nodeSelector" "tolerations" "priorityClassName" }}
      {{- with $value }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- with .image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: seedlet
          image: {{ required "image.repository is required" .image.repository }}:{{ .image.tag | default $.Chart.AppVersion }}
          imagePullPolicy: {{ .image.pullPolicy }}
          args: [run, --config, /etc/seedlet/seedlet.toml]
          env:
            - { name: SEEDLET_COORDINATION__SHARD, value: "{{ $shard }}" }
            {{- if $servesFleet }}
            - { name: SEEDLET_FLEET__KUBECONFIG, value: /var/lib/seedlet/fleet.yaml }
            - { name: SEEDLET_FLEET__TLS_CERT, value: /var/run/secrets/seedlet/tls.crt }
            - { name: SEEDLET_FLEET__TLS_KEY, value: /var/run/secrets/seedlet/tls.key }
            - { name: SEEDLET_FLEET__TLS_CA, value: /var/run/secrets/seedlet/ca.crt }
            - { name: SEEDLET_FLEET__TOKEN_FILE, value: /var/run/secrets/seedlet/token }
            {{- end }}
            {{- with .env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - { name: admin, containerPort: {{ $adminPort }} }
            {{- if $servesFleet }}
            - { name: fleet, containerPort: {{ splitList ":" $config.fleet.listen | last }} }
            {{- end }}
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if and $servesFleet (semverCompare ">=1.30-0" $.Capabilities.KubeVersion.Version) }}
          # Keeps answering until the Service has stopped sending clients here.
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          {{- end }}
          resources: {{- toYaml .resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/seedlet, readOnly: true }
            - { name: state, mountPath: /var/lib/seedlet }
            {{- if .history.enabled }}
            - { name: history, mountPath: /var/lib/seedlet-history }
            {{- end }}
            {{- if $servesFleet }}
            - { name: fleet, mountPath: /var/run/secrets/seedlet, readOnly: true }
            {{- end }}
            {{- with .extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - { name: config, configMap: { name: {{ $name }} } }
        - { name: state, emptyDir: {} }
        {{- if and .history.enabled .history.existingClaim }}
        - { name: history, persistentVolumeClaim: { claimName: {{ quote .history.existingClaim }} } }
        {{- else if .history.enabled }}
        - { name: history, emptyDir: {} }
        {{- end }}
        {{- if $servesFleet }}
        - { name: fleet, secret: { secretName: {{ .fleetSecret.existing | default $name | quote }} } }
        {{- end }}
        {{- with .extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-{{ $shard }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- nindent 4 $labels }}
spec:
  maxUnavailable: 1
  # Replicas that started during an outage of the garden are not ready, and must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- nindent 6 $labels }}
{{- end }}
{{- end }}
