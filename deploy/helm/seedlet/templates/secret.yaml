{{- if and (include "seedlet.servesFleet" .) (not .Values.fleetSecret.existing) }}
{{- $name := include "seedlet.name" . }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "seedlet.metadata" . | nindent 2 }}
  {{- if .Values.gardener }}
  annotations:
    # A gardenlet renders without `lookup`. This keeps the Secret that it made first.
    resources.gardener.cloud/ignore: "true"
  {{- end }}
type: kubernetes.io/tls
data:
  {{- with (lookup "v1" "Secret" .Release.Namespace $name).data }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  {{- $host := print $name "." .Release.Namespace }}
  {{- $hosts := list "localhost" $name $host (print $host ".svc") (print $host ".svc.cluster.local") }}
  {{- $authority := genCA "seedlet fleet authority" 3650 }}
  {{- $server := genSignedCert "seedlet fleet" (list "127.0.0.1") (concat $hosts .Values.fleetSecret.extraHosts) 3650 $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $server.Cert }}
  tls.key: {{ b64enc $server.Key }}
  token: {{ randAlphaNum 43 | b64enc }}
  {{- end }}
{{- end }}
