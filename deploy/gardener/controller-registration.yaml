# Has each gardenlet install the chart on its seed. Apply it to the garden, with your own chart and image.
apiVersion: core.gardener.cloud/v1
kind: ControllerDeployment
metadata:
  name: seedlet
# Gives the Pods GARDEN_KUBECONFIG, and a token that the gardenlet renews.
injectGardenKubeconfig: true
helm:
  ociRepository:
    ref: registry.example/charts/seedlet:0.1.0
  # The gardenlet adds gardener.seed.name. From that the chart takes its one seed, which it reaches in-cluster,
  # and its Lease's namespace, seed-NAME.
  values:
    image:
      repository: registry.example/seedlet
    # As in the chart's observer.yaml.
    readOnly: true
    config:
      seeds: { read_secrets: false, shoot_access: viewer }
      workers:
        shoot_state: { mode: "off" }
    # An extension's namespace denies all traffic that no label allows.
    podLabels:
      networking.gardener.cloud/to-dns: allowed
      networking.gardener.cloud/to-runtime-apiserver: allowed
      # The garden has a public address, a private one, or runs in this very cluster. Keep the label that fits.
      networking.gardener.cloud/to-public-networks: allowed
      networking.gardener.cloud/to-private-networks: allowed
      networking.resources.gardener.cloud/to-garden-virtual-garden-kube-apiserver-tcp-443: allowed
---
apiVersion: core.gardener.cloud/v1beta1
kind: ControllerRegistration
metadata:
  name: seedlet
  annotations:
    security.gardener.cloud/pod-security-enforce: restricted
spec:
  deployment:
    # seedlet handles no extension kind, so nothing would ever demand it.
    policy: Always
    deploymentRefs:
      - name: seedlet
    # seedSelector:
    #   matchLabels: { env: canary }
