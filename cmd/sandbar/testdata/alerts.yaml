# For "promtool test rules": a healthy node raises no alert, and a sick one raises each.
rule_files: [../../../deploy/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'sandbar_ready', values: 1x80}
      - {series: 'sandbar_cluster_leader', values: 1x80}
      - {series: 'sandbar_cluster_voters', values: 3x80}
      - {series: 'sandbar_cluster_voters_up', values: 3x80}
      - {series: 'sandbar_cluster_under_replicated', values: 0x80}
      - {series: 'sandbar_disk_low', values: 0x80}
      - {series: 'sandbar_disk_free_bytes', values: 9000-1x80}
      - {series: 'sandbar_operations_total{outcome="ok"}', values: 0+1000x80}
      - {series: 'sandbar_operations_total{outcome="unavailable"}', values: 0+1x80}
      - {series: 'sandbar_operations_total{outcome="overloaded"}', values: 0+1x80}
      - {series: 'sandbar_operations_total{outcome="corrupt"}', values: 1x80}
      - {series: 'sandbar_lease_lapses_total', values: 2x80}
      - {series: 'sandbar_audit_failures_total', values: 0x80}
      - {series: 'sandbar_certificate_expiry_timestamp_seconds', values: 5000000x80}
      - {series: 'sandbar_backup_last_success_timestamp_seconds', values: 60x80}
    promql_expr_test:
      - {eval_time: 70m, expr: 'count(count by (alertname) (ALERTS{alertstate="firing"})) or vector(0)', exp_samples: [{value: 0}]}
  - interval: 1m
    input_series:
      - {series: 'sandbar_ready', values: 0x80}
      - {series: 'sandbar_cluster_leader', values: 0x80}
      - {series: 'sandbar_cluster_voters', values: 3x80}
      - {series: 'sandbar_cluster_voters_up', values: 2x80}
      - {series: 'sandbar_cluster_under_replicated', values: 4x80}
      - {series: 'sandbar_disk_low', values: 0x80}
      - {series: 'sandbar_disk_free_bytes', values: 9000-100x80}
      - {series: 'sandbar_operations_total{outcome="ok"}', values: 0+100x80}
      - {series: 'sandbar_operations_total{outcome="unavailable"}', values: 0+9x80}
      - {series: 'sandbar_operations_total{outcome="overloaded"}', values: 0+9x80}
      - {series: 'sandbar_operations_total{outcome="corrupt"}', values: _x60 1x20}
      - {series: 'sandbar_lease_lapses_total', values: 0+1x80}
      - {series: 'sandbar_audit_failures_total', values: 0+1x80}
      - {series: 'sandbar_certificate_expiry_timestamp_seconds', values: 0x80}
      - {series: 'sandbar_backup_last_success_timestamp_seconds', values: -200000x80}
    promql_expr_test:
      - {eval_time: 70m, expr: 'count(count by (alertname) (ALERTS{alertstate="firing"})) or vector(0)', exp_samples: [{value: 12}]}
