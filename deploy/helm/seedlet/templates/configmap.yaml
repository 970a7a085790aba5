apiVersion: v1
kind: ConfigMap
metadata: {{- include "seedlet.metadata" . | nindent 2 }}
data:
  seedlet.toml: |
    {{- include "seedlet.toml" (include "seedlet.config" . | fromJson) | trim | nindent 4 }}
