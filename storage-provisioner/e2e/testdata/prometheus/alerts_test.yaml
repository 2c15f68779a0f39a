# Unit tests for `promtool test rules`.
rule_files:
  - ../../../../addons/prometheus/alerts.yaml

tests:
  - name: the leader changes, and later no agent leads
    interval: 1m
    input_series:
      - {series: 'storage_provisioner_leader{instance="n1"}', values: 1x9 0x30}
      - {series: 'storage_provisioner_leader{instance="n2"}', values: 0x11 1x7 0x20}
    alert_rule_test:
      - {alertname: StorageProvisionerHasNoLeader, eval_time: 11m}
      - {alertname: StorageProvisionerHasNoLeader, eval_time: 19m}
      - alertname: StorageProvisionerHasNoLeader
        eval_time: 26m
        exp_alerts: &noLeader
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: >-
                No storage-provisioner agent reports that it is the leader, so new claims may stay Pending.
                Run `storage-provisioner doctor -A`, and check that Prometheus can scrape the agents.

  - name: no agent is scraped
    interval: 1m
    alert_rule_test:
      - {alertname: StorageProvisionerHasNoLeader, eval_time: 6m, exp_alerts: *noLeader}

  - name: a disk runs out of bytes or of inodes, and a disk that reports no inodes does not fire
    interval: 1m
    input_series:
      - {series: 'storage_provisioner_root_size_bytes{instance="n1",root="/bytes"}', values: 100x10}
      - {series: 'storage_provisioner_root_free_bytes{instance="n1",root="/bytes"}', values: 9x10}
      - {series: 'storage_provisioner_root_inodes{instance="n1",root="/inodes"}', values: 100x10}
      - {series: 'storage_provisioner_root_free_inodes{instance="n1",root="/inodes"}', values: 9x10}
      - {series: 'storage_provisioner_root_size_bytes{instance="n1",root="/btrfs"}', values: 100x10}
      - {series: 'storage_provisioner_root_free_bytes{instance="n1",root="/btrfs"}', values: 11x10}
      - {series: 'storage_provisioner_root_inodes{instance="n1",root="/btrfs"}', values: 0x10}
      - {series: 'storage_provisioner_root_free_inodes{instance="n1",root="/btrfs"}', values: 0x10}
    alert_rule_test:
      - {alertname: StorageProvisionerDiskNearlyFull, eval_time: 4m}
      - alertname: StorageProvisionerDiskNearlyFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, root: /bytes}
            exp_annotations:
              summary: >-
                The disk of /bytes on n1 has less than 10% of its bytes or inodes free.
                Run `storage-provisioner volumes -A` to find the largest volumes, and then delete data or enlarge the disk.
          - exp_labels: {severity: critical, instance: n1, root: /inodes}
            exp_annotations:
              summary: >-
                The disk of /inodes on n1 has less than 10% of its bytes or inodes free.
                Run `storage-provisioner volumes -A` to find the largest volumes, and then delete data or enlarge the disk.

  - name: a mount that keeps failing fires its own alert, and a mount that fails once does not
    interval: 1m
    input_series:
      - {series: 'storage_provisioner_operation_errors_total{instance="n1",operation="mount"}', values: 0+6x20}
      - {series: 'storage_provisioner_operation_errors_total{instance="n2",operation="mount"}', values: 0x9 1x10}
    alert_rule_test:
      - {alertname: StorageProvisionerOperationFailed, eval_time: 12m}
      - alertname: StorageProvisionerCannotMount
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, operation: mount}
            exp_annotations:
              summary: >-
                The agent on n1 cannot mount a sized volume.
                Run `kubectl get events -A --field-selector reason=CannotMount` to see the claim and the fix.

  - name: the first failure fires for 15 minutes, and a restart of the agent does not
    interval: 1m
    input_series:
      - {series: 'storage_provisioner_operation_errors_total{instance="n1",operation="export"}', values: 0x4 1x30}
      - {series: 'storage_provisioner_operation_errors_total{instance="n2",operation="export"}', values: 7x4 0x30}
    alert_rule_test:
      - {alertname: StorageProvisionerOperationFailed, eval_time: 4m}
      - alertname: StorageProvisionerOperationFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, operation: export}
            exp_annotations:
              summary: >-
                The operation "export" failed or was refused on n1 in the last 15 minutes.
                Run `storage-provisioner doctor -A`, and read the agent's log.
      - {alertname: StorageProvisionerOperationFailed, eval_time: 21m}

  - name: a volume is well over its request, and a raw block volume is slightly over
    interval: 1m
    input_series:
      - {series: 'storage_provisioner_volume_requested_bytes{namespace="shop",persistentvolumeclaim="db"}', values: 100x20}
      - {series: 'storage_provisioner_volume_used_bytes{namespace="shop",persistentvolumeclaim="db"}', values: 150x20}
      - {series: 'storage_provisioner_volume_requested_bytes{namespace="shop",persistentvolumeclaim="raw"}', values: 100x20}
      - {series: 'storage_provisioner_volume_used_bytes{namespace="shop",persistentvolumeclaim="raw"}', values: 101x20}
    alert_rule_test:
      - {alertname: StorageProvisionerVolumeOverRequest, eval_time: 14m}
      - alertname: StorageProvisionerVolumeOverRequest
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, persistentvolumeclaim: db}
            exp_annotations:
              summary: >-
                Claim shop/db uses 150% of its request,
                and can fill the node's disk. Delete data from the volume, or raise the claim's request.

  - name: orphans use a quarter of one disk, and little of another
    interval: 1m
    input_series:
      - {series: 'storage_provisioner_root_size_bytes{instance="n1",root="/data"}', values: 100x70}
      - {series: 'storage_provisioner_orphan_bytes{instance="n1",root="/data"}', values: 25x70}
      - {series: 'storage_provisioner_root_size_bytes{instance="n2",root="/data"}', values: 100x70}
      - {series: 'storage_provisioner_orphan_bytes{instance="n2",root="/data"}', values: 9x70}
    alert_rule_test:
      - {alertname: StorageProvisionerOrphansUseSpace, eval_time: 59m}
      - alertname: StorageProvisionerOrphansUseSpace
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, root: /data}
            exp_annotations:
              summary: >-
                Data that has no PersistentVolume uses 25% of the disk of /data on n1.
                List the orphans with `storage-provisioner volumes -A`, and then restore or discard each orphan.

  # The values of the CronJob's times are seconds since the test began.
  - name: the first backup, at 1h, fails after half an hour, and the second, at 3h, succeeds
    interval: 1m
    input_series:
      - {series: 'kube_cronjob_created{namespace="storage",cronjob="storage-provisioner-backup"}', values: 0x300}
      - {series: 'kube_cronjob_next_schedule_time{namespace="storage",cronjob="storage-provisioner-backup"}', values: 3600x59 10800x119 18000x119}
      - {series: 'kube_cronjob_status_last_schedule_time{namespace="storage",cronjob="storage-provisioner-backup"}', values: _x60 3600x119 10800x119}
      - {series: 'kube_cronjob_status_active{namespace="storage",cronjob="storage-provisioner-backup"}', values: 0x59 1x29 0x89 1x4 0x114}
      - {series: 'kube_cronjob_status_last_successful_time{namespace="storage",cronjob="storage-provisioner-backup"}', values: _x185 11100x114}
    alert_rule_test:
      - {alertname: StorageProvisionerBackupFailed, eval_time: 59m}
      - {alertname: StorageProvisionerBackupFailed, eval_time: 89m}
      - alertname: StorageProvisionerBackupFailed
        eval_time: 110m
        exp_alerts: &backupFailed
          - exp_labels: {severity: critical, namespace: storage, cronjob: storage-provisioner-backup}
            exp_annotations:
              summary: >-
                The last backup that was due has not succeeded.
                Run `kubectl -n storage describe cronjob,pods -l app.kubernetes.io/name=storage-provisioner-backup` to see why.
      - {alertname: StorageProvisionerBackupFailed, eval_time: 186m}
      - {alertname: StorageProvisionerBackupFailed, eval_time: 290m}

  - name: a nightly backup of two hours succeeds, fails the next night, and succeeds again
    interval: 5m
    input_series:
      - {series: 'kube_cronjob_created{namespace="storage",cronjob="storage-provisioner-backup"}', values: 0x650}
      - {series: 'kube_cronjob_next_schedule_time{namespace="storage",cronjob="storage-provisioner-backup"}', values: 3600x11 90000x287 176400x287 262800x60}
      - {series: 'kube_cronjob_status_last_schedule_time{namespace="storage",cronjob="storage-provisioner-backup"}', values: _x12 3600x287 90000x287 176400x60}
      - {series: 'kube_cronjob_status_active{namespace="storage",cronjob="storage-provisioner-backup"}', values: 0x11 1x23 0x263 1x23 0x263 1x23 0x36}
      - {series: 'kube_cronjob_status_last_successful_time{namespace="storage",cronjob="storage-provisioner-backup"}', values: _x36 10800x575 183600x36}
    alert_rule_test:
      - {alertname: StorageProvisionerBackupFailed, eval_time: 2h}
      - {alertname: StorageProvisionerBackupFailed, eval_time: 20h}
      - {alertname: StorageProvisionerBackupFailed, eval_time: 26h}
      - {alertname: StorageProvisionerBackupFailed, eval_time: 28h, exp_alerts: *backupFailed}
      - {alertname: StorageProvisionerBackupFailed, eval_time: 50h, exp_alerts: *backupFailed}
      - {alertname: StorageProvisionerBackupFailed, eval_time: 52h}

  - name: the Job of the first backup cannot be created
    interval: 1m
    input_series:
      - {series: 'kube_cronjob_created{namespace="storage",cronjob="storage-provisioner-backup"}', values: 0x90}
      - {series: 'kube_cronjob_next_schedule_time{namespace="storage",cronjob="storage-provisioner-backup"}', values: 3600x90}
      - {series: 'kube_cronjob_status_active{namespace="storage",cronjob="storage-provisioner-backup"}', values: 0x90}
    alert_rule_test:
      - {alertname: StorageProvisionerBackupFailed, eval_time: 70m}
      - {alertname: StorageProvisionerBackupFailed, eval_time: 80m, exp_alerts: *backupFailed}

  - name: a backup fails every five minutes
    interval: 1m
    input_series:
      - {series: 'kube_cronjob_created{namespace="storage",cronjob="storage-provisioner-backup"}', values: 0x30}
      - {series: 'kube_cronjob_status_last_successful_time{namespace="storage",cronjob="storage-provisioner-backup"}', values: 30x30}
      - {series: 'kube_cronjob_status_last_schedule_time{namespace="storage",cronjob="storage-provisioner-backup"}', values: 0x4 300x4 600x4 900x4 1200x4 1500x4}
      - {series: 'kube_cronjob_status_active{namespace="storage",cronjob="storage-provisioner-backup"}', values: 1 0x3 1 0x3 1 0x3 1 0x3 1 0x3 1 0x3}
    alert_rule_test:
      - {alertname: StorageProvisionerBackupFailed, eval_time: 25m, exp_alerts: *backupFailed}

  - name: each run hangs until its deadline, and the next one starts at once
    interval: 5m
    input_series:
      - {series: 'kube_cronjob_created{namespace="storage",cronjob="storage-provisioner-backup"}', values: 0x180}
      - {series: 'kube_cronjob_status_last_schedule_time{namespace="storage",cronjob="storage-provisioner-backup"}', values: _x12 3600x143 46800x24}
      - {series: 'kube_cronjob_status_active{namespace="storage",cronjob="storage-provisioner-backup"}', values: 0x11 1x168}
    alert_rule_test:
      - {alertname: StorageProvisionerBackupFailed, eval_time: 12h}
      - {alertname: StorageProvisionerBackupFailed, eval_time: 14h30m, exp_alerts: *backupFailed}
