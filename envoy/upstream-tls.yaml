name: envoy.transport_sockets.tls
typed_config:
  "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
  sni: $sni
  # A TLS session for one SNI must never be offered to another, and resuming skips the certificate check.
  max_session_keys: 0
  common_tls_context:
    tls_params: $tls_params
    tls_certificates: $certificates
    validation_context:
      trusted_ca: {inline_string: $roots}
      match_typed_subject_alt_names: $names
