# The filter's module again, as a network filter that spreads a flood of HTTP/2 requests over time.
name: envoy.filters.network.wasm
typed_config:
  "@type": type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
  config:
    name: connections
    root_id: connections
    # It makes no access decision, and only an HTTP filter can be reloaded.
    failure_policy: FAIL_OPEN
    # Equal to the HTTP filter's, so that the two share a VM.
    vm_config: $vm
    configuration:
      "@type": type.googleapis.com/google.protobuf.StringValue
      value: connections
