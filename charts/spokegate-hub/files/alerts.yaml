# Prometheus rules for the hub, under any job name. Only its pods have `spokegate_leader`, which tells them from agents.
# Every replica reports the state of the whole fleet, hence `max`. The expiry thresholds suit the default lifetimes.
groups:
  - name: spokegate
    rules:
      - alert: SpokegateDown
        expr: absent(spokegate_ready == 1 and on (job, instance) spokegate_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No hub replica is ready.
          description: No cluster can be reached. Each pod's /readyz and log give the reason.
      - alert: SpokegateReplicaNotReady
        expr: spokegate_ready == 0 and on (job, instance) spokegate_leader
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A hub replica is not ready.
          description: "{{ $labels.instance }} gives the reason at /readyz."
      - alert: SpokegateNoLeader
        expr: max(spokegate_leader) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No hub replica holds the Lease.
          description: No cluster can join or renew. Check that the hub reaches its API server.
      - alert: SpokegateWatchFailing
        expr: spokegate_watches_failing > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A hub replica cannot list or watch some objects, and may miss suspensions and revocations.
          description: "The log of the container sidecar of {{ $labels.instance }} names them. Check the hub's RBAC."
      - alert: SpokegateClustersNotReady
        expr: max by (spoke) (spokegate_spoke_unready)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A cluster that has joined is not ready.
          description: "Run `spokegate doctor {{ $labels.spoke }}`."
      - alert: SpokegateRequestsFailing
        expr: >-
          sum(rate(spokegate_requests_total{code_class="5"}[5m]) and on (job, instance) spokegate_leader)
          / sum(rate(spokegate_requests_total[5m]) and on (job, instance) spokegate_leader) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than a tenth of the gateway's responses are server errors.
          description: The audit log names the clusters.
      # For hub and agents. `increase` misses a failure from before a pod's first scrape, hence `unless`.
      - alert: SpokegateFilterFailed
        expr: >-
          increase(spokegate_filter_failures_total[15m]) > 0
          or (spokegate_filter_failures_total > 0 unless spokegate_filter_failures_total offset 15m)
        labels: {severity: critical}
        annotations:
          summary: Envoy's wasm filter crashed, and its open requests were reset.
          description: "This is a bug. Report it with the log of the container envoy of {{ $labels.instance }}."
      # For hub and agents, like the next one.
      - alert: SpokegateTaskFailed
        expr: increase(spokegate_task_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A task of a sidecar has panicked, ended or hung.
          description: "This is a bug. Report it with the log of the container sidecar of {{ $labels.instance }}."
      - alert: SpokegateConfigRejected
        expr: spokegate_envoy_config_rejected > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Envoy has rejected a certificate, CA or key, and serves without it.
          description: "See the Events of the namespace, and the log of the container envoy of {{ $labels.instance }}."
      - alert: SpokegateReconcileFailing
        expr: sum(rate(spokegate_spoke_reconcile_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The hub keeps failing to write Spokes or the fleet CA.
          description: The leader's log has the API server's errors.
      - alert: SpokegateFleetCAUnusable
        expr: max(spokegate_fleet_ca_unusable) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The fleet CA's Secret is missing or damaged.
          description: Restore it from a backup. The hub never replaces it by itself.
      - alert: SpokegateFleetCertificateExpiring
        expr: >-
          min by (certificate) (spokegate_fleet_certificate_expiry_timestamp_seconds and on (job, instance) spokegate_leader)
          - time() < 7 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: A certificate of the fleet expires within a week.
          description: "The {{ $labels.certificate }} certificate was not renewed. Run `spokegate status`."
      - alert: SpokegateServingCertificateExpiring
        expr: min by (certificate) (spokegate_serving_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The serving certificate expires within a week.
          description: "Its {{ $labels.certificate }} was not renewed. See the Events in the hub's namespace."
      - alert: SpokegateClientCAExpiring
        expr: min by (source) (spokegate_client_ca_expiry_timestamp_seconds > 0) - time() < 30 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A client CA expires within 30 days.
          description: "Add the new CA to {{ $labels.source }}, or its callers will be refused."
      - alert: SpokegateInputLeftOut
        expr: >-
          max(spokegate_client_ca_problems) > 0
          or max(spokegate_serving_certificate_problems) > 0
          or max(spokegate_allowlist_bad_entries) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The hub cannot use a CA, a serving certificate or an exposed Service.
          description: The Events in the hub's namespace name it.
      - alert: SpokegateIssuerDown
        expr: max by (issuer) (spokegate_oidc_issuer_up) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No replica can fetch an OIDC issuer's keys.
          description: "Tokens that {{ $labels.issuer }} signs with a new key cannot be verified."
      - alert: SpokegateAuditUploadFailing
        expr: increase(spokegate_fleet_api_audit_upload_failures_total[3m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A hub replica cannot upload to the audit store.
          description: "The log of the container fleet-api of {{ $labels.instance }} has the cause. Its spool keeps the records."
      - alert: SpokegateAuditSpoolFilling
        expr: spokegate_audit_spool_used_ratio > 0.25 or spokegate_fleet_api_recording_spool_used_ratio > 0.25
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A hub replica's audit spool is over a quarter full.
          description: "Once it is full, {{ $labels.instance }} refuses requests or drops records. Bring the audit store back."
      - alert: SpokegateAuditRecordsLost
        expr: >-
          increase(spokegate_fleet_api_audit_records_dropped_total[15m]) > 0
          or increase(spokegate_fleet_api_audit_records_damaged_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Audit records were dropped or damaged.
          description: "The spool of {{ $labels.instance }} was full, or Envoy crashed as it wrote. See the log of its container envoy."
