# An upgrade reaches its server through this internal listener, as only tcp_proxy can half-close.
name: $name
internal_listener: {}
per_connection_buffer_limit_bytes: 262144
filter_chains:
  - filters:
      - name: envoy.filters.network.set_filter_state
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.set_filter_state.v3.Config
          on_new_connection:
            - object_key: envoy.tcp_proxy.cluster
              format_string: {text_format_source: {inline_string: "%DYNAMIC_METADATA(spokegate:cluster)%"}}
      - $half_close
      - name: envoy.filters.network.tcp_proxy
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
          stat_prefix: upgrades
          cluster: none
          max_connect_attempts: 2
          idle_timeout: 0s
