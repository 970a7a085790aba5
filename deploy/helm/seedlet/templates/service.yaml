apiVersion: v1
kind: Service
metadata:
  {{- include "seedlet.metadata" . | nindent 2 }}
  {{- if .Values.gardener }}
  {{- $adminPort := (include "seedlet.config" . | fromJson).admin.listen | splitList ":" | last }}
  # An extension's namespace denies incoming traffic. From these, Gardener makes the policies for the seed's Prometheus.
  annotations:
    networking.resources.gardener.cloud/from-all-seed-scrape-targets-allowed-ports: '[{"port":{{ $adminPort }},"protocol":"TCP"}]'
    networking.resources.gardener.cloud/namespace-selectors: '[{"matchLabels":{"kubernetes.io/metadata.name":"garden"}}]'
    networking.resources.gardener.cloud/pod-label-selector-namespace-alias: extensions
  {{- end }}
spec:
  # Each replica caches the whole fleet, whatever its shard.
  selector: {{- include "seedlet.labels" . | nindent 4 }}
  # A resource version holds on one replica only. A client that lands on another has to list again.
  sessionAffinity: ClientIP
  ports:
    - { name: admin, port: 2790, targetPort: admin }
    {{- if include "seedlet.servesFleet" . }}
    - { name: fleet, port: 2791, targetPort: fleet, appProtocol: https }
    {{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "seedlet.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "seedlet.labels" . | nindent 6 }}
  endpoints:
    - port: admin
{{- end }}
