# Tells the internal listener the cluster's metadata, which names the cluster of the server.
name: envoy.transport_sockets.internal_upstream
typed_config:
  "@type": type.googleapis.com/envoy.extensions.transport_sockets.internal_upstream.v3.InternalUpstreamTransport
  passthrough_metadata: [{kind: {cluster: {}}, name: spokegate}]
  transport_socket:
    name: envoy.transport_sockets.raw_buffer
    typed_config: {"@type": type.googleapis.com/envoy.extensions.transport_sockets.raw_buffer.v3.RawBuffer}
