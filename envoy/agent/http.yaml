generate_request_id: false
delayed_close_timeout: $delayed_close_timeout
scheme_header_transformation: {match_upstream: true}
# The server decides whether it wants an upload.
proxy_100_continue: true
http_protocol_options: {allow_custom_methods: true}
# Room for the caller's headers, and for one more for each group.
max_request_headers_kb: 1024
# Both timeouts exceed the hub's, so that the hub closes first and no request races with a close.
common_http_protocol_options: {idle_timeout: 900s, max_connection_duration: 900s, max_headers_count: 8192}
http2_protocol_options:
  initial_stream_window_size: 1048576
  initial_connection_window_size: 2147483647
  max_header_field_size_kb: 256
  # As in upstream-http2.yaml.
  enable_huffman_encoding: false
  # All callers share this connection, so no caller's bad or cancelled requests may close it.
  override_stream_error_on_invalid_http_message: true
  max_outbound_frames: 1000000
  max_outbound_control_frames: 100000
route_config:
  validate_clusters: false
  request_headers_to_remove: [x-spokegate-upstream]
  response_headers_to_add: $response_headers
  virtual_hosts:
    - name: cluster
      domains: ["*"]
      # The filter adds `reset` for a request that is safe to repeat.
      retry_policy: {retry_on: "connect-failure,refused-stream,reset-before-request", num_retries: 1}
      routes:
        # The agent's token is injected only if the filter set this filter state, which no client can, and never on a
        # request without Impersonate-User.
        - match:
            prefix: /
            filter_state: [{key: wasm.route, string_match: {exact: api-impersonated}}]
            headers: &impersonates [{name: impersonate-user, present_match: true}]
          # A body over 1 MiB is not buffered for a retry, or unfinished uploads could fill the heap.
          route:
            cluster: api-impersonated
            timeout: 0s
            # A GOAWAY refuses the rest of a burst, and under --goaway-chance the retry may hit the next one. Failed
            # connects are left out, as that many timeouts would delay the 503.
            retry_policy: {retry_on: refused-stream, num_retries: 10}
        - match:
            prefix: /
            filter_state: [{key: wasm.route, string_match: {exact: api-impersonated-alone}}]
            headers: *impersonates
          route: {cluster: $impersonated_alone, timeout: 0s}
        - match:
            prefix: /
            filter_state: [{key: wasm.route, string_match: {exact: api-own-token}}]
          route: {cluster: $own_token, timeout: 0s}
        - match:
            prefix: /
            filter_state: [{key: wasm.route, string_match: {exact: service}}]
            headers: [{name: x-spokegate-upstream, string_match: {prefix: service/}}]
          route: {cluster_header: $service_header, inline_cluster_specifier_plugin: $service_cluster, timeout: 0s}
