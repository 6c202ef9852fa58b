use_remote_address: true
# The filter has the sidecar verify this chain on each request. The handshake accepts any.
forward_client_cert_details: SANITIZE_SET
set_current_client_cert_details: {chain: true}
max_request_headers_kb: 256
common_http_protocol_options: {idle_timeout: 600s, max_headers_count: 1024}
access_log: $access_log
tracing: $tracing
route_config:
  # The clusters come later, from a file.
  validate_clusters: false
  request_headers_to_remove: [x-request-id]
  request_headers_to_add:
    - header: {key: x-forwarded-for, value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"}
      append_action: OVERWRITE_IF_EXISTS_OR_ADD
  # For responses from Services and local replies. An API server sets it itself.
  response_headers_to_add:
    - {header: {key: audit-id, value: "%REQ(audit-id)%"}, append_action: ADD_IF_ABSENT}
  virtual_hosts:
    - name: fleet
      domains: ["*"]
      virtual_clusters:
        - name: short
          headers: [{name: x-spokegate-long, present_match: false}, {name: x-spokegate-ticket, present_match: false}]
      routes:
        # HTTP/2 would turn a POST upgrade into a GET, and so change its RBAC verb.
        - match:
            prefix: /
            # Only the filter can set filter state.
            filter_state: &admitted [{key: wasm.route, string_match: {exact: agent}}]
            headers: [{name: upgrade, present_match: true}]
          # An agent that echoes this nonce has framed the stream. See filter/half-close.
          request_headers_to_add: &nonce
            - {header: {key: x-spokegate-framing, value: "%UNIQUE_ID%"}, append_action: OVERWRITE_IF_EXISTS_OR_ADD}
          response_headers_to_add: &nonce-copy
            - header: {key: x-spokegate-framing-offer, value: "%REQ(x-spokegate-framing)%"}
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          route:
            cluster: agent-upgrades
            timeout: 0s
            retry_policy: &if-never-sent {retry_on: "connect-failure,refused-stream,reset-before-request", num_retries: 1}
        - match:
            prefix: /
            filter_state: *admitted
            headers: &get [{name: ":method", string_match: {exact: GET}}]
          route:
            cluster: agents
            timeout: 0s
            retry_policy: &if-reset {retry_on: "connect-failure,refused-stream,reset", num_retries: 1}
        - match: {prefix: /, filter_state: *admitted}
          route: {cluster: agents, timeout: 0s, retry_policy: *if-never-sent}
        # The rest come last, so that no ordinary request is matched against them.
        - match:
            prefix: /
            filter_state: &compressing [{key: wasm.route, string_match: {exact: agent-compressing}}]
            headers: *get
          route: {cluster: agents-compressing, timeout: 0s, retry_policy: *if-reset}
        - match: {prefix: /, filter_state: *compressing}
          route: {cluster: agents-compressing, timeout: 0s, retry_policy: *if-never-sent}
        - match:
            prefix: /
            filter_state: [{key: wasm.route, string_match: {exact: fleet-api}}]
          # Its answers hold what managed clusters wrote.
          response_headers_to_add: &inert
            - {header: {key: content-security-policy, value: sandbox}}
            - {header: {key: x-content-type-options, value: nosniff}, append_action: OVERWRITE_IF_EXISTS_OR_ADD}
          route: {cluster: fleet-api, timeout: 0s, retry_policy: *if-never-sent}
        - match:
            prefix: /
            filter_state: [{key: wasm.route, string_match: {exact: access}}]
          # Its answers hold what other users wrote.
          response_headers_to_add: *inert
          route: {cluster: access, timeout: 60s, retry_policy: *if-never-sent}
        - match:
            prefix: /
            filter_state: [{key: wasm.route, string_match: {exact: recorder}}]
          request_headers_to_add: *nonce
          response_headers_to_add: *nonce-copy
          route:
            cluster: recorder
            timeout: 0s
            # The retry goes straight to the inner listener. A ticket works once, so no command runs twice.
            retry_policy:
              retry_on: "connect-failure,reset"
              num_retries: 1
              retry_priority:
                name: envoy.retry_priorities.previous_priorities
                typed_config:
                  "@type": type.googleapis.com/envoy.extensions.retry.priority.previous_priorities.v3.PreviousPrioritiesConfig
                  update_frequency: 1
