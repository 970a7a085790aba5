# One `job` is taken to be one installation, with all its shards and replicas.
groups:
  - name: seedlet
    rules:
      - alert: SeedletDown
        expr: absent(seedlet_build_info)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No seedlet answers scrapes.

      - alert: SeedletNotReady
        expr: seedlet_ready == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its /readyz says why."

      - alert: SeedletGardenUnreachable
        expr: seedlet_garden_up == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use the garden."

      - alert: SeedletShardWithoutWriter
        expr: max by (job, shard) (seedlet_lease_held) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No replica holds the Lease of shard {{ $labels.shard }}.

      # A shard without a replica has no series, so the shards that answer are counted.
      - alert: SeedletShardDown
        expr: min by (job) (seedlet_shards) - count by (job) (count by (job, shard) (seedlet_lease_held)) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: All replicas of {{ $value }} of the shards are down. Their seeds have no writer.

      - alert: SeedletShardCountDisputed
        expr: max by (job) (seedlet_shards_disputed) == 1
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: Replicas disagree on coordination.shards, so some do not write. Finish the rollout, or stop the old ones.

      - alert: SeedletConfigNotApplied
        expr: seedlet_config_applied == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The config of {{ $labels.instance }} is wrong, or needs a restart.

      - alert: SeedletSourceProblem
        expr: max by (job, source) (seedlet_source_problems) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The source {{ $labels.source }} reports problems.

      # One alert for both phases, so that a seed which alternates between them still fires it.
      - alert: SeedletSeedInTrouble
        expr: max by (job, seed) (seedlet_seed_phase{phase=~"Unreachable|Degraded"})
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.seed }} is unreachable or degraded. `seedlet status {{ $labels.seed }}` says why."

      # The diagnosis has its own grace periods. An unreachable seed has the alert above.
      - alert: SeedletCriticalProblem
        expr: max by (job, seed, cause) (seedlet_problems{severity="critical", cause!="seed_unreachable"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.seed }} has the problem {{ $labels.cause }}. `seedlet problems` says where."

      - alert: SeedletHistoryNotRecorded
        expr: min by (job) (seedlet_history_recording) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The history is not being recorded. `seedlet status` says why.

      - alert: SeedletSeedStuckWaiting
        expr: |
          max by (job, seed) (seedlet_seed_phase{phase="Waiting"})
          unless on (job, seed) seedlet_seed_asleep == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.seed }} has not become ready in an hour. `seedlet status {{ $labels.seed }}` says why."

      # Short-lived credentials are always near their end, so this asks that nothing has renewed them for a day.
      # A new Pod has new series: they are merged before the days are compared, and the ranges bridge the gap.
      - alert: SeedletCredentialExpiring
        expr: |
          (
            min by (job, seed) (last_over_time(seedlet_seed_credential_expiry_timestamp_seconds[10m]))
            == min by (job, seed) (last_over_time(seedlet_seed_credential_expiry_timestamp_seconds[10m] offset 1d))
          ) - time() < 7 * 86400
          unless on (job, seed) seedlet_seed_asleep == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The credentials for {{ $labels.seed }} have less than a week left.

      - alert: SeedletWorkerFailing
        expr: sum by (job, seed, worker) (rate(seedlet_worker_errors_total[10m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.worker }} keeps failing on {{ $labels.seed }}."

      - alert: SeedletLastingDifferences
        expr: |
          max by (job, seed, worker) (seedlet_worker_differences) > 0
          unless on (job, seed) seedlet_seed_asleep == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.worker }} has seen differences on {{ $labels.seed }} for an hour. `seedlet status {{ $labels.seed }}` lists them."

      - alert: SeedletWorkerRestarting
        expr: sum by (job, seed, worker) (increase(seedlet_worker_restarts_total[15m])) > 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.worker }} keeps restarting on {{ $labels.seed }}."
