name: users
address: $address
# A second gateway on this port must fail, not take half the callers.
enable_reuse_port: false
# A few controllers make most of the load, each on one connection.
connection_balance_config: {exact_balance: {}}
per_connection_buffer_limit_bytes: 262144
listener_filters:
  - $proxy_protocol
  - name: envoy.filters.listener.tls_inspector
    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.listener.tls_inspector.v3.TlsInspector}
listener_filters_timeout: 10s
# TCP keepalive after 25 s of silence, which keeps HTTP/1.1 streams alive in a load balancer.
socket_options:
  - {description: SO_KEEPALIVE, level: 1, name: 9, int_value: 1, state: STATE_PREBIND}
  - {description: TCP_KEEPIDLE, level: 6, name: 4, int_value: 25, state: STATE_PREBIND}
  - {description: TCP_KEEPINTVL, level: 6, name: 5, int_value: 10, state: STATE_PREBIND}
filter_chains:
  - filter_chain_match: {application_protocols: [h2]}
    transport_socket_connect_timeout: 10s
    transport_socket: &tls
      name: envoy.transport_sockets.tls
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
        require_client_certificate: false
        # A resumed session does not prove the key of its client certificate again.
        disable_stateless_session_resumption: true
        disable_stateful_session_resumption: true
        common_tls_context:
          alpn_protocols: [h2, http/1.1]
          tls_params: $tls_params
          tls_certificate_sds_secret_configs: [$certificate]
          validation_context_sds_secret_config: $trust
    filters:
      - $connections
      - {name: envoy.filters.network.http_connection_manager, typed_config: $http2}
  - transport_socket_connect_timeout: 10s
    transport_socket: *tls
    filters:
      - $half_close
      - {name: envoy.filters.network.http_connection_manager, typed_config: $http1}
