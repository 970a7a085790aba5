image:
  # Required, such as registry.example/seedlet.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# true: the workers only observe.
readOnly: true

# One Deployment for each shard, with this many replicas, of which one writes.
shards: 1
replicas: 2

# The name of the Seed that this cluster is. Empty: this cluster is the garden. A gardenlet supplies it by itself.
seedName: ""

# The [fleet] table of config.example.toml. The fleet API is off while resources is empty.
fleet:
  resources: []

# Record what the fleet API caches. Its keep and max_size_mib go under config.history.
history:
  enabled: false
  # A claim keeps it when the Pod is replaced, and needs one replica and one shard. Empty: an emptyDir.
  existingClaim: ""

# Its other tables, such as { workers: { shoot_state: { mode: "off" } } }. The RBAC follows them.
config: {}

# The fleet API's certificate and token, which all replicas share.
fleetSecret:
  # A Secret with tls.crt, tls.key, ca.crt and token. Empty: one is generated, and kept across upgrades.
  existing: ""
  # More DNS names for a generated certificate.
  extraHosts: []

rbac:
  create: true

serviceAccount:
  # For workload identity.
  annotations: {}

# While this is off, the Pods have the annotations prometheus.io/scrape, port and name.
serviceMonitor:
  enabled: false
  labels: {}

# No memory limit, since the fleet cache grows with the fleet.
resources:
  requests: { cpu: 50m, memory: 128Mi }

# SEEDLET_* variables set here reach the daemon, but not the RBAC.
env: []
extraVolumes: []
extraVolumeMounts: []
initContainers: []
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
