# How the HTTP connection managers of the two filter chains differ.
http2:
  codec_type: HTTP2
  # No HTTP filter sees the headers of a 1xx, and a browser acts on those of a 103. So Envoy forwards none, and answers
  # `Expect` itself.
  proxy_100_continue: false
  http2_protocol_options:
    initial_stream_window_size: 1048576
    initial_connection_window_size: 268435456
    max_concurrent_streams: 250
    # A token or a URL may be larger than the 64 KiB that the codec takes by default.
    max_header_field_size_kb: 256
    # SETTINGS_MAX_HEADER_LIST_SIZE. The codec resets a larger request with no message, so the client must name the cause.
    custom_settings_parameters: [{identifier: 6, value: 262144}]
    override_stream_error_on_invalid_http_message: true
    # Keeps an idle watch alive behind a load balancer with a 60 s idle timeout.
    connection_keepalive: {interval: 25s, timeout: 60s}
http1:
  codec_type: HTTP1
  # The server decides whether it wants an upload. The half-close filter blanks the headers of a 1xx.
  proxy_100_continue: true
  http_protocol_options:
    # The filter refuses HTTP/1.0 with Transfer-Encoding.
    accept_http_10: true
    default_host_for_http_10: $default_host
    allow_custom_methods: true
    enable_trailers: true
    # Apache HttpClient offers this unasked. Envoy ignores h2c by itself.
    ignore_http_11_upgrade: [{prefix: TLS/, ignore_case: true}]
