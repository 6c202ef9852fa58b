# What the HTTP connection managers of both roles share. Each role's http.yaml adds to it.
"@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
stat_prefix: gateway
# Paths arrive byte for byte.
normalize_path: false
merge_slashes: false
path_with_escaped_slashes_action: KEEP_UNCHANGED
# A watch may be silent for hours. Only the request headers have a timeout.
stream_idle_timeout: 0s
request_headers_timeout: 10s
server_header_transformation: PASS_THROUGH
skip_xff_append: true
upgrade_configs: [{upgrade_type: websocket}, {upgrade_type: spdy/3.1}]
local_reply_config: {mappers: $replies}
http_filters:
  - name: filter
    config_discovery:
      config_source: $filter_source
      type_urls: [type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm]
  - name: envoy.filters.http.router
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
      suppress_envoy_headers: true
      # These cost time on each request. Only the hub has a metric that needs them, its latency.
      dynamic_stats: $measures_latency
      upstream_log: $start_log
      upstream_log_options: $start_log_options
