groups:
  - name: davit
    rules:
      - alert: DavitAbsent
        expr: absent(davit_build_info)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No replica of davit is being scraped, so nodes may not be added or removed.
      - alert: DavitHasNoLeader
        expr: max by (namespace, job) (davit_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Every replica is standing by. See who holds the lease.
      - alert: DavitStalled
        expr: time() - max by (namespace, job) (cluster_autoscaler_last_activity{activity="mainSuccessful"}) > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: davit has made no good pass for ten minutes. Run davit doctor.
      - alert: DavitClusterUnhealthy
        expr: min by (namespace, job) (cluster_autoscaler_cluster_safe_to_autoscale) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Too many nodes are not ready, so scaling has stopped.
      - alert: DavitErrors
        expr: sum by (namespace, job, type) (rate(cluster_autoscaler_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: davit keeps meeting errors of type {{ $labels.type }}. Its log has them.
      - alert: DavitPodsUnplaced
        expr: max by (namespace, job, reason) (davit_unplaced_pods) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pods can get no node ({{ $labels.reason }}). Run davit explain on one."
      - alert: DavitGroupsUnusable
        expr: max by (namespace, job, state) (davit_groups{state!="healthy"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} node groups are in state {{ $labels.state }}. The status ConfigMap names them."
      - alert: DavitRemovalsFailing
        expr: sum by (namespace, job) (increase(davit_actions_total{action="scaleDown",result="failed"}[1h])) > 5
        labels: {severity: warning}
        annotations:
          summary: Removals of nodes keep failing. See the ScaleDownFailed events.
      - alert: DavitSetUpFault
        expr: max by (namespace, job) (davit_warnings) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: davit has found a fault in its set-up. Run davit doctor.
