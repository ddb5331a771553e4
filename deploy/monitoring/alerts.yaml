# For a Prometheus that scrapes every node of one cluster as the job "sandbar".
groups:
  - name: sandbar
    rules:
      - alert: SandbarNodeDown
        expr: up{job="sandbar"} == 0 or sandbar_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is down, draining or cut off. See its log, and sandbar cluster."}
      - alert: SandbarNoLeader
        expr: max(sandbar_cluster_leader) == 0 or absent(sandbar_cluster_leader)
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The cluster has no quorum. Bring voters back, or follow the runbook for a lost quorum."}
      - alert: SandbarQuorumAtRisk
        expr: sandbar_cluster_voters > 1 and 2 * (sandbar_cluster_voters_up - 1) <= sandbar_cluster_voters
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The loss of one more voter would stop the cluster. Bring back the one that is down, or add a node."}
      - alert: SandbarUnderReplicated
        expr: sandbar_cluster_under_replicated > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} sandboxes are short of copies. sandbar cluster says which nodes they wait for."}
      - alert: SandbarDiskFilling
        expr: sandbar_disk_low == 1 or predict_linear(sandbar_disk_free_bytes[1h], 6 * 3600) < 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is low on disk, or will fill it within six hours."}
      - alert: SandbarFailing
        expr: sum(rate(sandbar_operations_total{outcome=~"internal|unavailable|outcome_unknown|guest_failed"}[5m])) / sum(rate(sandbar_operations_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Over 1% of operations fail through no fault of their callers."}
      - alert: SandbarShedding
        expr: sum(rate(sandbar_operations_total{outcome="overloaded"}[5m])) / sum(rate(sandbar_operations_total[5m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Over 5% of operations get 429. Add a node, or raise a namespace's limits."}
      - alert: SandbarLostFiles
        expr: sum(sandbar_operations_total{outcome="corrupt"}) > (sum(sandbar_operations_total{outcome="corrupt"} offset 1h) or vector(0))
        labels: {severity: critical}
        annotations: {summary: "A file has no intact copy. Run sandbar fsck."}
      - alert: SandbarLeaseLapsing
        expr: increase(sandbar_lease_lapses_total[1h]) > 3
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps losing touch with the cluster. Look at its disk and its network."}
      - alert: SandbarAuditFailing
        expr: increase(sandbar_audit_failures_total[15m]) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot write its audit log."}
      - alert: SandbarCertificateExpiring
        expr: sandbar_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} lacks a certificate, or has one that expires within a week."}
      - alert: SandbarNoBackup
        expr: time() - max(max_over_time(sandbar_backup_last_success_timestamp_seconds[2d])) > 2 * 86400
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "No backup has succeeded for two days."}
