# promtool test rules alerts_test.yaml. Each alert is first quiet, then fires for the bad series alone.
rule_files: [alerts.yaml]

tests:
  - name: all replicas go away
    interval: 1m
    input_series:
      - { series: 'seedlet_build_info{instance="a"}', values: 1x10 stale }
    alert_rule_test:
      - { alertname: SeedletDown, eval_time: 14m }
      - alertname: SeedletDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No seedlet answers scrapes." }

  - name: one replica stays unready, the other starts slowly
    interval: 1m
    input_series:
      - { series: 'seedlet_ready{instance="a"}', values: 0x20 }
      - { series: 'seedlet_ready{instance="b"}', values: 0x5 1x15 }
    alert_rule_test:
      - { alertname: SeedletNotReady, eval_time: 9m }
      - alertname: SeedletNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "a is not ready. Its /readyz says why." }

  - name: one replica loses the garden
    interval: 1m
    input_series:
      - { series: 'seedlet_garden_up{instance="a"}', values: 0x10 }
      - { series: 'seedlet_garden_up{instance="b"}', values: 1x10 }
    alert_rule_test:
      - { alertname: SeedletGardenUnreachable, eval_time: 4m }
      - alertname: SeedletGardenUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "a cannot use the garden." }

  - name: a standby is fine, a shard of standbys is not
    interval: 1m
    input_series:
      - { series: 'seedlet_lease_held{instance="a", shard="0"}', values: 1x10 }
      - { series: 'seedlet_lease_held{instance="b", shard="0"}', values: 0x10 }
      - { series: 'seedlet_lease_held{instance="c", shard="1"}', values: 0x10 }
    alert_rule_test:
      - { alertname: SeedletShardWithoutWriter, eval_time: 4m }
      - alertname: SeedletShardWithoutWriter
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, shard: "1" }
            exp_annotations: { summary: "No replica holds the Lease of shard 1." }

  - name: a reload is not followed by a restart
    interval: 1m
    input_series:
      - { series: 'seedlet_config_applied{instance="a"}', values: 0x20 }
      - { series: 'seedlet_config_applied{instance="b"}', values: 1x20 }
    alert_rule_test:
      - { alertname: SeedletConfigNotApplied, eval_time: 14m }
      - alertname: SeedletConfigNotApplied
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "The config of a is wrong, or needs a restart." }

  - name: one source has problems
    interval: 1m
    input_series:
      - { series: 'seedlet_source_problems{source="argocd"}', values: 2x20 }
      - { series: 'seedlet_source_problems{source="gardener"}', values: 0x20 }
    alert_rule_test:
      - { alertname: SeedletSourceProblem, eval_time: 14m }
      - alertname: SeedletSourceProblem
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, source: argocd }
            exp_annotations: { summary: "The source argocd reports problems." }

  - name: a seed goes from one trouble to another
    interval: 1m
    input_series:
      - { series: 'seedlet_seed_phase{seed="eu", phase="Unreachable"}', values: 1x5 stale }
      - { series: 'seedlet_seed_phase{seed="eu", phase="Degraded"}', values: _x6 1x10 }
      - { series: 'seedlet_seed_phase{seed="us", phase="Running"}', values: 1x20 }
    alert_rule_test:
      - { alertname: SeedletSeedInTrouble, eval_time: 9m }
      - alertname: SeedletSeedInTrouble
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, seed: eu }
            exp_annotations: { summary: "eu is unreachable or degraded. `seedlet status eu` says why." }

  - name: a critical problem lasts, beside a warning
    interval: 1m
    input_series:
      - { series: 'seedlet_problems{seed="eu", cause="webhook_down", severity="critical"}', values: 1x10 }
      - { series: 'seedlet_problems{seed="us", cause="crashing", severity="warning"}', values: 1x10 }
    alert_rule_test:
      - { alertname: SeedletCriticalProblem, eval_time: 4m }
      - alertname: SeedletCriticalProblem
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, seed: eu, cause: webhook_down }
            exp_annotations: { summary: "eu has the problem webhook_down. `seedlet problems` says where." }

  - name: the disk of the history is full
    interval: 1m
    input_series:
      - { series: seedlet_history_recording, values: 0x20 }
    alert_rule_test:
      - { alertname: SeedletHistoryNotRecorded, eval_time: 14m }
      - alertname: SeedletHistoryNotRecorded
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The history is not being recorded. `seedlet status` says why." }

  - name: fixed credentials run out, renewed and lasting ones do not
    interval: 1m
    input_series:
      - { series: 'seedlet_seed_credential_expiry_timestamp_seconds{seed="eu"}', values: 691200x1500 }
      - { series: 'seedlet_seed_credential_expiry_timestamp_seconds{seed="renewed"}', values: 3600+60x1500 }
      - { series: 'seedlet_seed_credential_expiry_timestamp_seconds{seed="lasting"}', values: 31536000x1500 }
    alert_rule_test:
      - { alertname: SeedletCredentialExpiring, eval_time: 23h }
      - alertname: SeedletCredentialExpiring
        eval_time: 25h
        exp_alerts:
          - exp_labels: { severity: warning, seed: eu }
            exp_annotations: { summary: "The credentials for eu have less than a week left." }

  - name: errors go on, or stop
    interval: 1m
    input_series:
      - { series: 'seedlet_worker_errors_total{seed="eu", worker="shoot_state"}', values: 0+1x40 }
      - { series: 'seedlet_worker_errors_total{seed="us", worker="shoot_state"}', values: 0+1x5 5x35 }
    alert_rule_test:
      - { alertname: SeedletWorkerFailing, eval_time: 25m }
      - alertname: SeedletWorkerFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, seed: eu, worker: shoot_state }
            exp_annotations: { summary: "shoot_state keeps failing on eu." }

  - name: a worker restarts each minute, or once
    interval: 1m
    input_series:
      - { series: 'seedlet_worker_restarts_total{seed="eu", worker="shoot_state"}', values: 0+1x15 }
      - { series: 'seedlet_worker_restarts_total{seed="us", worker="shoot_state"}', values: 0 1x14 }
    alert_rule_test:
      - { alertname: SeedletWorkerRestarting, eval_time: 2m }
      - alertname: SeedletWorkerRestarting
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, seed: eu, worker: shoot_state }
            exp_annotations: { summary: "shoot_state keeps restarting on eu." }

  - name: one installation loses a whole shard, the other one replica
    interval: 1m
    input_series:
      - { series: 'seedlet_shards{job="a", instance="a0"}', values: 2x20 }
      - { series: 'seedlet_lease_held{job="a", instance="a0", shard="0"}', values: 1x20 }
      - { series: 'seedlet_lease_held{job="a", instance="a1", shard="0"}', values: 0x20 }
      - { series: 'seedlet_lease_held{job="a", instance="a2", shard="1"}', values: 1x5 stale }
      - { series: 'seedlet_shards{job="b", instance="b0"}', values: 2x20 }
      - { series: 'seedlet_lease_held{job="b", instance="b0", shard="0"}', values: 1x20 }
      - { series: 'seedlet_lease_held{job="b", instance="b1", shard="1"}', values: 1x5 stale }
      - { series: 'seedlet_lease_held{job="b", instance="b2", shard="1"}', values: 0x5 1x14 }
    alert_rule_test:
      - { alertname: SeedletShardDown, eval_time: 10m }
      - alertname: SeedletShardDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, job: a }
            exp_annotations: { summary: "All replicas of 1 of the shards are down. Their seeds have no writer." }

  - name: one change of the shard count hangs, the other ends
    interval: 1m
    input_series:
      - { series: 'seedlet_shards_disputed{job="a", instance="old"}', values: 0x20 }
      - { series: 'seedlet_shards_disputed{job="a", instance="new"}', values: 1x20 }
      - { series: 'seedlet_shards_disputed{job="b", instance="new"}', values: 1x3 0x16 }
    alert_rule_test:
      - { alertname: SeedletShardCountDisputed, eval_time: 14m }
      - alertname: SeedletShardCountDisputed
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: critical, job: a }
            exp_annotations:
              summary: Replicas disagree on coordination.shards, so some do not write. Finish the rollout, or stop the old ones.

  - name: a Seed never gets ready, another does, and a Shoot is hibernated
    interval: 1m
    input_series:
      - { series: 'seedlet_seed_phase{seed="eu", phase="Waiting"}', values: 1x70 }
      - { series: 'seedlet_seed_asleep{seed="eu"}', values: 0x70 }
      - { series: 'seedlet_seed_phase{seed="us", phase="Waiting"}', values: 1x20 stale }
      - { series: 'seedlet_seed_phase{seed="us", phase="Running"}', values: _x21 1x49 }
      - { series: 'seedlet_seed_phase{seed="hibernated", phase="Waiting"}', values: 1x70 }
      - { series: 'seedlet_seed_asleep{seed="hibernated"}', values: 1x70 }
    alert_rule_test:
      - { alertname: SeedletSeedStuckWaiting, eval_time: 59m }
      - alertname: SeedletSeedStuckWaiting
        eval_time: 61m
        exp_alerts:
          - exp_labels: { severity: warning, seed: eu }
            exp_annotations: { summary: "eu has not become ready in an hour. `seedlet status eu` says why." }

  - name: differences last, pass, or are those of a hibernated Shoot
    interval: 1m
    input_series:
      - { series: 'seedlet_worker_differences{seed="eu", worker="network_policy"}', values: 2x70 }
      - { series: 'seedlet_worker_differences{seed="us", worker="network_policy"}', values: 2x5 0x64 }
      - { series: 'seedlet_worker_differences{seed="hibernated", worker="network_policy"}', values: 2x70 }
      - { series: 'seedlet_seed_asleep{seed="hibernated"}', values: 1x70 }
    alert_rule_test:
      - { alertname: SeedletLastingDifferences, eval_time: 59m }
      - alertname: SeedletLastingDifferences
        eval_time: 61m
        exp_alerts:
          - exp_labels: { severity: warning, seed: eu, worker: network_policy }
            exp_annotations: { summary: "network_policy has seen differences on eu for an hour. `seedlet status eu` lists them." }

  - name: the only Pod is replaced after 25 hours, with a gap of five minutes
    interval: 1m
    input_series:
      - { series: 'seedlet_seed_credential_expiry_timestamp_seconds{seed="eu", pod="old"}', values: 691200x1500 stale }
      - { series: 'seedlet_seed_credential_expiry_timestamp_seconds{seed="eu", pod="new"}', values: _x1506 691200x1500 }
      - { series: 'seedlet_seed_credential_expiry_timestamp_seconds{seed="renewed", pod="old"}', values: 3600+60x1500 stale }
      - { series: 'seedlet_seed_credential_expiry_timestamp_seconds{seed="renewed", pod="new"}', values: _x1506 93960+60x1500 }
      - { series: 'seedlet_seed_credential_expiry_timestamp_seconds{seed="hibernated", pod="new"}', values: 3600x3000 }
      - { series: 'seedlet_seed_asleep{seed="hibernated", pod="new"}', values: 1x3000 }
    alert_rule_test:
      - { alertname: SeedletCredentialExpiring, eval_time: 23h }
      - alertname: SeedletCredentialExpiring
        eval_time: 25h3m
        exp_alerts: &expiring
          - exp_labels: { severity: warning, seed: eu }
            exp_annotations: { summary: "The credentials for eu have less than a week left." }
      - { alertname: SeedletCredentialExpiring, eval_time: 26h, exp_alerts: *expiring }
      - { alertname: SeedletCredentialExpiring, eval_time: 49h8m, exp_alerts: *expiring }
