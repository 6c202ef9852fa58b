# One line of JSON for each request. The filter supplies its fields already escaped, and Envoy adds only values that no
# caller writes.
end:
  - name: envoy.access_loggers.stdout
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
      log_format:
        omit_empty_values: true
        text_format_source:
          inline_string: >
            {"time":"%START_TIME%","stage":"end","source":"%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%",%FILTER_STATE(wasm.audit:PLAIN)%%FILTER_STATE(wasm.ended:PLAIN)%"status":%RESPONSE_CODE%,"bytesIn":%BYTES_RECEIVED%,"bytesOut":%BYTES_SENT%,"milliseconds":%DURATION%,"flags":"%RESPONSE_FLAGS%"}
# A long-running request is also logged when it is sent to the agent.
start:
  - name: envoy.access_loggers.stdout
    filter:
      and_filter:
        filters:
          - log_type_filter: {types: [UpstreamPoolReady]}
          - header_filter: {header: {name: x-spokegate-long, present_match: true}}
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
      log_format:
        text_format_source:
          inline_string: >
            {"time":"%START_TIME%","stage":"start",%REQ(x-spokegate-long?x-spokegate-write)%"source":"%REQ(x-forwarded-for)%"}
start_options: {flush_upstream_log_on_upstream_stream: true}
# On the inner listener, the filter writes the caller's address. The fleet API's questions about the Spokes and the gate
# reach no cluster, and the outer request has the record.
inner_end:
  - name: envoy.access_loggers.stdout
    filter:
      header_filter:
        header: {name: ":path", string_match: {prefix: /_fleet/}, invert_match: true}
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
      log_format:
        omit_empty_values: true
        text_format_source:
          inline_string: >
            {"time":"%START_TIME%","stage":"end","source":"%REQ(x-forwarded-for)%",%FILTER_STATE(wasm.audit:PLAIN)%%FILTER_STATE(wasm.ended:PLAIN)%"status":%RESPONSE_CODE%,"bytesIn":%BYTES_RECEIVED%,"bytesOut":%BYTES_SENT%,"milliseconds":%DURATION%,"flags":"%RESPONSE_FLAGS%"}
