random_sampling: {value: $percent}
provider:
  name: envoy.tracers.opentelemetry
  typed_config:
    "@type": type.googleapis.com/envoy.config.trace.v3.OpenTelemetryConfig
    service_name: spokegate
    grpc_service: {envoy_grpc: {cluster_name: collector}}
custom_tags:
  - {tag: spokegate.cluster, request_header: {name: x-spokegate-cluster}}
  - {tag: spokegate.audit_id, request_header: {name: audit-id}}
  # Envoy would put the query here, and that can hold secrets.
  - {tag: http.url, literal: {value: withheld}}
