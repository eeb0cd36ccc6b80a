# An install is a cluster, a namespace and a job. A dry run neither speaks for one nor pages.
# Ranges of 8m carry an alert over a restart: the kubelet waits up to 5m between two.
groups:
  - name: davit
    rules:
      - alert: DavitAbsent
        expr: absent(davit_build_info)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No replica of davit is being scraped, so nodes may not be added or removed.
          runbook_url: https://github.com/davit/davit/blob/main/docs/operating.md#davitabsent
      # This rule and the next start from the installs that answer, or that did and are now down.
      # So they also fire when the series that they look for is missing. A moment in the lead is not enough.
      - alert: DavitHasNoLeader
        expr: |
          group by (cluster, namespace, job) (
            max_over_time(davit_dry_run[5m]) == 0
            or up == 0 and on (cluster, namespace, job) max_over_time(davit_dry_run[1d]) == 0)
          unless count_over_time(group by (cluster, namespace, job) (davit_leader == 1 and davit_dry_run == 0)[4m:1m]) >= 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of davit leads, so no node is added or removed.
          runbook_url: https://github.com/davit/davit/blob/main/docs/operating.md#davithasnoleader
      - alert: DavitStalled
        expr: |
          group by (cluster, namespace, job) (
            max_over_time(davit_dry_run[8m]) == 0
            or up == 0 and on (cluster, namespace, job) max_over_time(davit_dry_run[1d]) == 0)
          unless on (cluster, namespace, job) (
            time() - (max_over_time(cluster_autoscaler_last_activity{activity="mainSuccessful"}[5m]) > 0) < 300
            unless on (cluster, job, instance) max_over_time(davit_dry_run[8m]) == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: davit cannot read the cluster or the cloud, or does not run, so no node is added or removed.
          runbook_url: https://github.com/davit/davit/blob/main/docs/operating.md#davitstalled
      - alert: DavitGroupsUnreadable
        expr: |
          min by (cluster, namespace, job) (
            last_over_time(davit_groups{state="unreadable"}[8m])
            / ignoring (state) sum without (state) (last_over_time(davit_groups[8m]))
            unless on (cluster, job, instance) max_over_time(davit_dry_run[8m]) == 1) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: davit can read none of its node groups, so no node is added or removed.
          runbook_url: https://github.com/davit/davit/blob/main/docs/operating.md#davitgroupsunreadable
      - alert: DavitClusterUnhealthy
        expr: |
          max by (cluster, namespace, job) (
            last_over_time(cluster_autoscaler_cluster_safe_to_autoscale[8m])
            unless on (cluster, job, instance) max_over_time(davit_dry_run[8m]) == 1) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Too many nodes are not ready, so scaling has stopped.
          runbook_url: https://github.com/davit/davit/blob/main/docs/operating.md#davitclusterunhealthy
      - alert: DavitCrashLooping
        expr: |
          sum by (cluster, namespace, job) (
            changes(process_start_time_seconds[30m])
            and on (cluster, job, instance) max_over_time(davit_dry_run[30m]) == 0) >= 3
        labels: {severity: warning}
        annotations:
          summary: davit has restarted {{ $value }} times in 30 minutes.
          runbook_url: https://github.com/davit/davit/blob/main/docs/operating.md#davitcrashlooping
      # A replica that exits at once has no series but up, and only its job says whose it is.
      - alert: DavitReplicaCannotLead
        expr: count by (cluster, namespace, job) (davit_ready == 0 or up{job=~".*davit.*"} == 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of davit's replicas could not take over. A rollout may have stalled."
          runbook_url: https://github.com/davit/davit/blob/main/docs/operating.md#davitreplicacannotlead
      - alert: DavitErrors
        expr: sum by (cluster, namespace, job, type) (rate(cluster_autoscaler_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: davit keeps meeting errors of type {{ $labels.type }}. Its log has them.
          runbook_url: https://github.com/davit/davit/blob/main/docs/operating.md#daviterrors
      # The time becomes a label, so that the wait is for one pod and not for a stream of them.
      - alert: DavitPodsWaiting
        expr: |
          count_values by (cluster, namespace, job) ("since",
            min by (cluster, namespace, job) (
              last_over_time(davit_oldest_waiting_pod_timestamp_seconds[8m])
              unless on (cluster, job, instance) max_over_time(davit_dry_run[8m]) == 1) > 0)
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: A pod has waited over 20 minutes for a node. It was created at {{ $labels.since | humanizeTimestamp }}.
          runbook_url: https://github.com/davit/davit/blob/main/docs/operating.md#davitpodswaiting
      # Pods that wait for a pause count under the other groups' reasons too.
      - alert: DavitPodsUnplaced
        expr: |
          max by (cluster, namespace, job, reason) (last_over_time(davit_unplaced_pods{reason!="Paused"}[8m])) > 0
          and on (cluster, namespace, job) min by (cluster, namespace, job) (
            last_over_time(davit_waiting_pods{fate="unplaced"}[8m])
            unless on (cluster, job, instance) max_over_time(davit_dry_run[8m]) == 1) > 0
          unless on (cluster, namespace, job)
            last_over_time(davit_waiting_pods{fate="unplaced"}[8m]) <= ignoring (fate, reason) last_over_time(davit_unplaced_pods{reason="Paused"}[8m])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pods can get no node ({{ $labels.reason }}). Run davit explain on one."
          runbook_url: https://github.com/davit/davit/blob/main/docs/operating.md#davitpodsunplaced
      - alert: DavitGroupsUnusable
        expr: |
          min by (cluster, namespace, job, state) (
            last_over_time(davit_groups{state!="healthy"}[8m])
            unless on (cluster, job, instance) max_over_time(davit_dry_run[8m]) == 1) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} node groups are in state {{ $labels.state }}. The status ConfigMap names them."
          runbook_url: https://github.com/davit/davit/blob/main/docs/operating.md#davitgroupsunusable
      - alert: DavitDrainStuck
        expr: |
          count_values by (cluster, namespace, job) ("since",
            min by (cluster, namespace, job) (
              last_over_time(davit_oldest_drain_timestamp_seconds[8m])
              unless on (cluster, job, instance) max_over_time(davit_dry_run[8m]) == 1) > 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A node has been draining since {{ $labels.since | humanizeTimestamp }}.
          runbook_url: https://github.com/davit/davit/blob/main/docs/operating.md#davitdrainstuck
      - alert: DavitRemovalsFailing
        expr: round(sum by (cluster, namespace, job) (increase(davit_failed_removals_total[2h]))) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} removals of nodes have failed in two hours. See the ScaleDownFailed events."
          runbook_url: https://github.com/davit/davit/blob/main/docs/operating.md#davitremovalsfailing
      # Some misses hold nothing off, and a hold-off outlasts the count of the run that saw its miss.
      - alert: DavitPredictionFailed
        expr: |
          group by (cluster, namespace, job, act) (
            (last_over_time(davit_hold_offs[8m]) or increase(davit_failed_predictions_total[30m]) > 0)
            unless on (cluster, job, instance) max_over_time(davit_dry_run[30m]) == 1)
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.act }} did not turn out as davit expected. See the PredictionFailed events.
          runbook_url: https://github.com/davit/davit/blob/main/docs/operating.md#davitpredictionfailed
      - alert: DavitPaused
        expr: |
          max by (cluster, namespace, job, subject) (
            max_over_time(davit_paused[8m])
            unless on (cluster, job, instance) max_over_time(davit_dry_run[8m]) == 1) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: davit has been paused ({{ $labels.subject }}) for an hour. davit resume ends that.
          runbook_url: https://github.com/davit/davit/blob/main/docs/operating.md#davitpaused
      - alert: DavitOtherAutoscaler
        expr: |
          min by (cluster, namespace, job) (
            last_over_time(davit_other_autoscalers[8m])
            unless on (cluster, job, instance) max_over_time(davit_dry_run[8m]) == 1) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Another autoscaler runs on davit's node groups. davit doctor names it.
          runbook_url: https://github.com/davit/davit/blob/main/docs/operating.md#davitotherautoscaler
      - alert: DavitSetUpFault
        expr: min by (cluster, namespace, job) (last_over_time(davit_warnings[8m])) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: davit has found a fault in its set-up. Run davit doctor.
          runbook_url: https://github.com/davit/davit/blob/main/docs/operating.md#davitsetupfault
