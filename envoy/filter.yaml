"@type": type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig
name: filter
typed_config:
  "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
  config:
    name: spokegate
    # If the module traps, its requests fail and it is reloaded. No request bypasses it.
    failure_policy: FAIL_RELOAD
    vm_config:
      runtime: envoy.wasm.runtime.v8
      code: {local: {filename: $wasm}}
      # The SDK exports every callback, and each call into the module costs time. Envoy skips those
      # that are not named here, and the module can call nothing else.
      capability_restriction_config:
        allowed_capabilities:
          proxy_on_context_create: {}
          proxy_on_vm_start: {}
          proxy_on_configure: {}
          proxy_on_tick: {}
          proxy_on_downstream_data: {}
          proxy_on_request_headers: {}
          proxy_on_request_body: {}
          proxy_on_request_trailers: {}
          proxy_on_response_headers: {}
          proxy_on_response_trailers: {}
          proxy_on_http_call_response: {}
          proxy_on_delete: {}
          proxy_log: {}
          proxy_get_current_time_nanoseconds: {}
          proxy_get_buffer_bytes: {}
          proxy_get_property: {}
          proxy_set_property: {}
          proxy_get_header_map_pairs: {}
          proxy_add_header_map_value: {}
          proxy_replace_header_map_value: {}
          proxy_remove_header_map_value: {}
          proxy_get_shared_data: {}
          proxy_set_shared_data: {}
          proxy_set_tick_period_milliseconds: {}
          proxy_http_call: {}
          proxy_set_effective_context: {}
          proxy_continue_stream: {}
          proxy_close_stream: {}
          proxy_send_local_response: {}
          proxy_call_foreign_function: {}
          proxy_define_metric: {}
          proxy_increment_metric: {}
    configuration:
      "@type": type.googleapis.com/google.protobuf.StringValue
      value: $configuration
