# The last of a cluster's upstream filters.
name: envoy.filters.http.upstream_codec
typed_config:
  "@type": type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec
