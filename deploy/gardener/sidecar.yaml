# seedlet in the gardenlet's Pod, with the gardenlet's credentials. Put in your image and, twice, your Seed's name:
#
#   kubectl -n garden patch deployment gardenlet --patch-file sidecar.yaml
#
# It only observes: a gardenlet's identity may not list Leases, so replicas could not elect a writer.
spec:
  template:
    spec:
      containers:
        # Named so that it stays the first container.
        - name: gardenlet
        # No readiness probe, since seedlet must not decide whether the gardenlet's Pod is ready.
        - name: seedlet
          image: registry.example/seedlet:0.1.0
          args: [run]
          env:
            - { name: SEED_NAME, value: my-seed }
            - { name: SEEDLET_SEEDS__KUBECONFIGS, value: '{ my-seed = "in-cluster" }' }
            - { name: GARDEN_KUBECONFIG, value: /var/run/secrets/garden/kubeconfig }
            - { name: SEEDLET_READ_ONLY, value: "true" }
            - { name: SEEDLET_ADMIN__LISTEN, value: "[::]:2790" }
          resources:
            requests: { cpu: 20m, memory: 64Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: seedlet-garden, mountPath: /var/run/secrets/garden, readOnly: true }
            - { name: kube-api-access-gardener, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true }
      volumes:
        # The gardenlet's gardenClientConnection.kubeconfigSecret. Optional, since the gardenlet must start to write it.
        - name: seedlet-garden
          secret: { secretName: gardenlet-kubeconfig, optional: true }
