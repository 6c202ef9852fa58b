# For `promtool test rules`: a sound hub raises no alert, and each fault raises its own. Time starts at 0.
rule_files: [../../../charts/spokegate-hub/files/alerts.yaml]
tests:
  - name: a hub with one good replica of two, a few errors and an empty CA source
    interval: 1m
    input_series:
      - {series: 'spokegate_ready{job="pods", instance="a"}', values: 1+0x30}
      - {series: 'spokegate_ready{job="pods", instance="b"}', values: 1+0x20 0+0x9}
      - {series: 'spokegate_ready{job="pods", instance="c"}', values: 0+0x30}
      - {series: 'spokegate_leader{job="pods", instance="a"}', values: 1+0x30}
      - {series: 'spokegate_leader{job="pods", instance="b"}', values: 0+0x30}
      - {series: 'spokegate_spoke_unready{spoke="back"}', values: 1+0x20 stale}
      - {series: 'spokegate_requests_total{job="pods", instance="c", code_class="5"}', values: 0+100x30}
      - {series: 'spokegate_requests_total{job="pods", instance="a", code_class="2"}', values: 0+100x30}
      - {series: 'spokegate_requests_total{job="pods", instance="a", code_class="5"}', values: 0+5x30}
      - {series: spokegate_spoke_reconcile_errors_total, values: 0 1+0x29}
      - {series: spokegate_fleet_ca_unusable, values: 0+0x30}
      - {series: spokegate_watches_failing, values: 0+0x28 1 1}
      - {series: spokegate_filter_failures_total, values: 0+0x30}
      - {series: 'spokegate_task_failures_total{kind="panic"}', values: 0 1+0x29}
      - {series: spokegate_envoy_config_rejected, values: 0+0x28 1 1}
      - {series: 'spokegate_fleet_certificate_expiry_timestamp_seconds{job="pods", instance="a"}', values: 864000+0x30}
      - {series: spokegate_serving_certificate_expiry_timestamp_seconds, values: 864000+0x30}
      - {series: 'spokegate_client_ca_expiry_timestamp_seconds{source="empty"}', values: 0+0x30}
      - {series: spokegate_client_ca_problems, values: 0+0x30}
      - {series: spokegate_audit_spool_used_ratio, values: 0.01+0x30}
      - {series: spokegate_fleet_api_audit_upload_failures_total, values: 0+0x27 1+0x2}
      - {series: spokegate_fleet_api_audit_records_dropped_total, values: 0+0x30}
      - {series: 'spokegate_oidc_issuer_up{issuer="i", instance="a"}', values: 1+0x30}
      - {series: 'spokegate_oidc_issuer_up{issuer="i", instance="b"}', values: 0+0x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: []}

  - name: a hub with every fault
    interval: 1m
    input_series:
      - {series: 'spokegate_ready{job="pods", instance="a"}', values: 0+0x30}
      - {series: 'spokegate_leader{job="pods", instance="a"}', values: 0+0x30}
      - {series: spokegate_watches_failing, values: 1+0x30}
      - {series: 'spokegate_spoke_unready{spoke="edge", instance="a"}', values: 1+0x30}
      - {series: 'spokegate_spoke_unready{spoke="edge", instance="b"}', values: 1+0x30}
      - {series: 'spokegate_requests_total{job="pods", instance="a", code_class="2"}', values: 0+100x30}
      - {series: 'spokegate_requests_total{job="pods", instance="a", code_class="5"}', values: 0+20x30}
      - {series: spokegate_spoke_reconcile_errors_total, values: 0+1x30}
      - {series: spokegate_fleet_ca_unusable, values: 1+0x30}
      - {series: 'spokegate_task_failures_total{kind="panic"}', values: 0+0x28 1 1}
      - {series: 'spokegate_envoy_config_rejected{job="spokegate-agent"}', values: 1+0x30}
      - {series: 'spokegate_fleet_certificate_expiry_timestamp_seconds{job="pods", instance="a"}', values: 86400+0x30}
      - {series: spokegate_serving_certificate_expiry_timestamp_seconds, values: 86400+0x30}
      - {series: 'spokegate_client_ca_expiry_timestamp_seconds{source="old"}', values: 864000+0x30}
      - {series: spokegate_client_ca_problems, values: 0+0x30}
      - {series: spokegate_allowlist_bad_entries, values: 1+0x30}
      - {series: spokegate_audit_spool_used_ratio, values: 0+0.01x30}
      - {series: spokegate_fleet_api_audit_upload_failures_total, values: 0+10x30}
      - {series: spokegate_fleet_api_audit_records_dropped_total, values: 0+0x28 5 5}
      - {series: 'spokegate_oidc_issuer_up{issuer="i"}', values: 0+0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SpokegateDown"}', value: 1}
          - {labels: '{alertname="SpokegateReplicaNotReady"}', value: 1}
          - {labels: '{alertname="SpokegateNoLeader"}', value: 1}
          - {labels: '{alertname="SpokegateWatchFailing"}', value: 1}
          - {labels: '{alertname="SpokegateClustersNotReady"}', value: 1}
          - {labels: '{alertname="SpokegateRequestsFailing"}', value: 1}
          - {labels: '{alertname="SpokegateTaskFailed"}', value: 1}
          - {labels: '{alertname="SpokegateConfigRejected"}', value: 1}
          - {labels: '{alertname="SpokegateReconcileFailing"}', value: 1}
          - {labels: '{alertname="SpokegateFleetCAUnusable"}', value: 1}
          - {labels: '{alertname="SpokegateFleetCertificateExpiring"}', value: 1}
          - {labels: '{alertname="SpokegateServingCertificateExpiring"}', value: 1}
          - {labels: '{alertname="SpokegateClientCAExpiring"}', value: 1}
          - {labels: '{alertname="SpokegateInputLeftOut"}', value: 1}
          - {labels: '{alertname="SpokegateIssuerDown"}', value: 1}
          - {labels: '{alertname="SpokegateAuditUploadFailing"}', value: 1}
          - {labels: '{alertname="SpokegateAuditSpoolFilling"}', value: 1}
          - {labels: '{alertname="SpokegateAuditRecordsLost"}', value: 1}
      - expr: count by (spoke) (ALERTS{alertname="SpokegateClustersNotReady", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{spoke="edge"}', value: 1}]

  - name: a filter failure fires at once, a pod's first too, and then clears
    interval: 1m
    input_series:
      - {series: 'spokegate_filter_failures_total{instance="sound"}', values: 0+0x60}
      - {series: 'spokegate_filter_failures_total{instance="first"}', values: 0+0x29 1+0x30}
      - {series: 'spokegate_filter_failures_total{instance="again"}', values: 1+0x29 2+0x30}
      - {series: 'spokegate_filter_failures_total{instance="before-first-scrape"}', values: _x30 1+0x30}
      - {series: 'spokegate_filter_failures_total{instance="long-ago"}', values: 0 1+0x59}
    promql_expr_test:
      - expr: count by (instance, severity) (ALERTS{alertname="SpokegateFilterFailed", alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{instance="first", severity="critical"}', value: 1}
          - {labels: '{instance="again", severity="critical"}', value: 1}
          - {labels: '{instance="before-first-scrape", severity="critical"}', value: 1}
      - {expr: 'ALERTS{alertname="SpokegateFilterFailed"}', eval_time: 50m, exp_samples: []}
