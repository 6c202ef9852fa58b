# A stream whose reader has stalled holds one window of memory.
initial_stream_window_size: $stream_window
# The maximum: it must exceed all that stalled streams can hold, or they stall everyone.
initial_connection_window_size: 2147483647
# The API server's own limit. Envoy opens another connection past it, so no request queues.
max_concurrent_streams: 100
# Many callers share a connection, so an invalid response must reset only its own stream.
override_stream_error_on_invalid_http_message: true
# A larger field closes the connection, so this is as large as any that the previous hop accepts.
max_header_field_size_kb: 256
# The path, the audit id and a token are never in HPACK's table, so each request would pay for their coding on both sides.
enable_huffman_encoding: false
connection_keepalive: $keepalive
