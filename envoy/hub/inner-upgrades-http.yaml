# The HTTP connection manager of the inner listener for upgrades. The caller's own stream has the audit record.
stat_prefix: inner_upgrades
codec_type: HTTP1
http_protocol_options: {allow_custom_methods: true}
# Otherwise a slow reader would have one second for the last bytes.
delayed_close_timeout: 0s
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
route_config:
  validate_clusters: false
  request_headers_to_remove: [x-request-id]
  # Through the recorder's response, one cluster could otherwise have Envoy take the recorder for unhealthy.
  response_headers_to_remove: [x-envoy-immediate-health-check-fail]
  virtual_hosts:
    - name: inner-upgrades
      domains: ["*"]
      routes:
        # The nonce of the caller's stream passes on, so the agent's frames reach that stream's half-close filter.
        - match:
            prefix: /
            filter_state: [{key: wasm.route, string_match: {exact: inner-upgrade}}]
          route:
            cluster: agent-upgrades
            timeout: 0s
            retry_policy: {retry_on: "connect-failure,refused-stream,reset-before-request", num_retries: 1}
