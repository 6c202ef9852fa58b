# The HTTP connection manager of the inner listener. Its requests do not count among the callers'.
stat_prefix: inner
codec_type: HTTP2
http2_protocol_options:
  # What Envoy buffers towards the fleet API for each of thousands of streams.
  initial_stream_window_size: 65536
  initial_connection_window_size: 268435456
  # The filter's stream limiter caps each caller.
  max_concurrent_streams: 1000000
  max_outbound_frames: 10000000
  max_header_field_size_kb: 256
  override_stream_error_on_invalid_http_message: true
upgrade_configs: []
use_remote_address: true
scheme_header_transformation: {scheme_to_overwrite: https}
max_request_headers_kb: 256
common_http_protocol_options: {idle_timeout: 600s, max_headers_count: 1024}
early_header_mutation_extensions:
  - name: envoy.http.early_header_mutation.header_mutation
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
      mutations:
        # The filter asks for the filter chain only if it sees this header.
        - append: {header: {key: x-spokegate-ticket, value: none}, append_action: ADD_IF_ABSENT}
        # The audit log takes the caller's address from here, so only the filter may write it.
        - remove: x-forwarded-for
access_log: $access_log
route_config:
  validate_clusters: false
  request_headers_to_remove: [x-request-id]
  virtual_hosts:
    - name: inner
      domains: ["*"]
      # The callers' listener has no route for these states, and this one has none for theirs.
      routes:
        - match:
            prefix: /
            filter_state: [{key: wasm.route, string_match: {exact: inner}}]
          route:
            cluster: agents
            timeout: 0s
            # A SelfSubject review changes nothing either.
            retry_policy: &if-reset {retry_on: "connect-failure,refused-stream,reset", num_retries: 1}
        - match:
            prefix: /
            filter_state: [{key: wasm.route, string_match: {exact: inner-compressing}}]
          route: {cluster: agents-compressing, timeout: 0s, retry_policy: *if-reset}
        - match:
            prefix: /
            filter_state: [{key: wasm.route, string_match: {exact: spokes}}]
          route:
            cluster: spokes
            timeout: 5s
            retry_policy: {retry_on: "connect-failure,reset", num_retries: 1}
