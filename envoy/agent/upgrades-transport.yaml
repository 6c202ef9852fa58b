# Passes the cluster's metadata to the internal listener, where it selects tcp_proxy's upstream cluster.
name: envoy.transport_sockets.internal_upstream
typed_config:
  "@type": type.googleapis.com/envoy.extensions.transport_sockets.internal_upstream.v3.InternalUpstreamTransport
  passthrough_metadata: [{kind: {cluster: {}}, name: spokegate}]
  transport_socket:
    name: envoy.transport_sockets.raw_buffer
    typed_config: {"@type": type.googleapis.com/envoy.extensions.transport_sockets.raw_buffer.v3.RawBuffer}
