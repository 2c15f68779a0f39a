# Example alert rules for storage-provisioner. Change the thresholds to suit your cluster.
# docs/monitoring.md explains how to turn the metrics on and how to load this file.
groups:
  - name: storage-provisioner
    rules:
      # absent() also fires when Prometheus cannot scrape any agent.
      - alert: StorageProvisionerHasNoLeader
        expr: absent(storage_provisioner_leader == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            No storage-provisioner agent reports that it is the leader, so new claims may stay Pending.
            Run `storage-provisioner doctor -A`, and check that Prometheus can scrape the agents.

      - alert: StorageProvisionerDiskNearlyFull
        expr: |
          storage_provisioner_root_free_bytes / storage_provisioner_root_size_bytes < 0.1
          or
          storage_provisioner_root_free_inodes / storage_provisioner_root_inodes < 0.1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            The disk of {{ $labels.root }} on {{ $labels.instance }} has less than 10% of its bytes or inodes free.
            Run `storage-provisioner volumes -A` to find the largest volumes, and then delete data or enlarge the disk.

      # The agent keeps trying to mount the volume and counts each failure. A single failure does not fire.
      - alert: StorageProvisionerCannotMount
        expr: increase(storage_provisioner_operation_errors_total{operation="mount"}[5m]) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: >-
            The agent on {{ $labels.instance }} cannot mount a sized volume.
            Run `kubectl get events -A --field-selector reason=CannotMount` to see the claim and the fix.

      - alert: StorageProvisionerOperationFailed
        expr: increase(storage_provisioner_operation_errors_total{operation!="mount"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            The operation "{{ $labels.operation }}" failed or was refused on {{ $labels.instance }} in the last 15 minutes.
            Run `storage-provisioner doctor -A`, and read the agent's log.

      # The margin is for a raw block volume, whose image file can take slightly more space than its request.
      - alert: StorageProvisionerVolumeOverRequest
        expr: storage_provisioner_volume_used_bytes / storage_provisioner_volume_requested_bytes > 1.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            Claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} uses {{ $value | humanizePercentage }} of its request,
            and can fill the node's disk. Delete data from the volume, or raise the claim's request.

      # The trash has no rule, because the agent deletes trash early when the disk runs low. It never deletes an orphan.
      - alert: StorageProvisionerOrphansUseSpace
        expr: storage_provisioner_orphan_bytes / storage_provisioner_root_size_bytes > 0.1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: >-
            Data that has no PersistentVolume uses {{ $value | humanizePercentage }} of the disk of {{ $labels.root }} on {{ $labels.instance }}.
            List the orphans with `storage-provisioner volumes -A`, and then restore or discard each orphan.

  # This rule is for the chart's backup.schedule, and needs kube-state-metrics.
  - name: storage-provisioner-backup
    rules:
      # It fires when a run has been due since the last success, or since the CronJob was created, and either of these holds:
      # - No run is active, so that run has failed or could not start. The 10 minutes bridge the runs of a tight schedule.
      # - That was 13 hours ago. Keep this time above backup.activeDeadlineSeconds.
      - alert: StorageProvisionerBackupFailed
        expr: |
          max by (namespace, cronjob) (
            (
              kube_cronjob_next_schedule_time{cronjob="storage-provisioner-backup"} < time()
              or kube_cronjob_status_last_schedule_time{cronjob="storage-provisioner-backup"}
            )
            and min_over_time(kube_cronjob_status_active{cronjob="storage-provisioner-backup"}[10m]) == 0
            or kube_cronjob_status_last_schedule_time{cronjob="storage-provisioner-backup"} offset 13h
          )
          >
          max by (namespace, cronjob) (
            kube_cronjob_status_last_successful_time{cronjob="storage-provisioner-backup"}
            or kube_cronjob_created{cronjob="storage-provisioner-backup"}
          )
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: >-
            The last backup that was due has not succeeded.
            Run `kubectl -n {{ $labels.namespace }} describe cronjob,pods -l app.kubernetes.io/name=storage-provisioner-backup` to see why.
