# The template of every cluster.
"@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
name: $name
type: $discovery
dns_lookup_family: V4_PREFERRED
connect_timeout: $connect_timeout
per_connection_buffer_limit_bytes: 262144
load_assignment:
  cluster_name: $name
  endpoints: [{lb_endpoints: $endpoints}]
metadata: $metadata
transport_socket: $tls
upstream_connection_options: $connection_options
# Watches count as requests, and on the hub all managed clusters share these counters. So circuit breakers are
# effectively off, there is no outlier detection, and the filter's stream limiter caps each cluster and caller.
circuit_breakers:
  thresholds:
    - {max_connections: &never 1000000000, max_pending_requests: *never, max_requests: *never, max_retries: *never}
typed_extension_protocol_options:
  envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
    "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
    common_http_protocol_options:
      idle_timeout: $idle_timeout
      max_requests_per_connection: $max_requests
      # Certificates are checked at the handshake only. This moves new requests to a new connection; open streams stay.
      max_connection_duration: 600s
      max_headers_count: 1024
      max_response_headers_kb: 256
    upstream_http_protocol_options: $server_name_from_header
    explicit_http_config: $protocol
    http_filters: $filters
