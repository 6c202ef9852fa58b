name: hub
address: $address
enable_reuse_port: false
connection_balance_config: {exact_balance: {}}
per_connection_buffer_limit_bytes: 262144
listener_filters:
  - name: envoy.filters.listener.tls_inspector
    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.listener.tls_inspector.v3.TlsInspector}
listener_filters_timeout: 10s
filter_chains:
  # TLS passthrough to the sidecar, so the control channel works before the agent has a certificate.
  - filter_chain_match: {server_names: [$control_server_name]}
    filters:
      - name: envoy.filters.network.tcp_proxy
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
          stat_prefix: control
          cluster: control
  # The filter trusts the identity header because this chain accepts only hub Envoy's client certificate.
  - transport_socket_connect_timeout: 10s
    transport_socket: &from-hub
      name: envoy.transport_sockets.tls
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
        require_client_certificate: true
        disable_stateless_session_resumption: true
        disable_stateful_session_resumption: true
        common_tls_context:
          alpn_protocols: [h2, http/1.1]
          tls_params: {tls_minimum_protocol_version: TLSv1_3}
          tls_certificate_sds_secret_configs: [$certificate]
          combined_validation_context:
            default_validation_context:
              match_typed_subject_alt_names: [{san_type: URI, matcher: {exact: $hub_role}}]
            validation_context_sds_secret_config: $trust
    filters:
      - {name: envoy.filters.network.http_connection_manager, typed_config: $http}
  # Upgrades from a hub that supports half-close framing.
  - filter_chain_match: {application_protocols: [$framing_protocol]}
    transport_socket_connect_timeout: 10s
    transport_socket: *from-hub
    filters:
      - {name: envoy.filters.network.http_connection_manager, typed_config: $upgrades_http}
