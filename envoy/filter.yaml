"@type": type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig
name: filter
typed_config:
  "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
  config:
    name: spokegate
    # If the module traps, its requests fail and it is loaded again. No request goes round it.
    failure_policy: FAIL_RELOAD
    vm_config:
      runtime: envoy.wasm.runtime.v8
      code: {local: {filename: $wasm}}
    configuration:
      "@type": type.googleapis.com/google.protobuf.StringValue
      value: $configuration
