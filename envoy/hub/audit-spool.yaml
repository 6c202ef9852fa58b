# What an audit store adds to audit.yaml: each of its loggers gets a twin that writes to the spool.
logger:
  name: envoy.access_loggers.file
  filter: $filter
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog
    path: $path
    log_format: $format
# A write is also logged when it starts.
start_filter:
  and_filter:
    filters:
      - log_type_filter: {types: [UpstreamPoolReady]}
      - or_filter:
          filters:
            - header_filter: {header: {name: x-spokegate-long, present_match: true}}
            - header_filter: {header: {name: x-spokegate-write, present_match: true}}
# A request that is refused because the spool is full must not fill it further. Only a 503 pays for the expression.
end_filter:
  or_filter:
    filters:
      - status_code_filter: {comparison: {op: LE, value: {default_value: 502, runtime_key: unused}}}
      - status_code_filter: {comparison: {op: GE, value: {default_value: 504, runtime_key: unused}}}
      - extension_filter:
          name: envoy.access_loggers.extension_filters.cel
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
            expression: "!('wasm.unspooled' in filter_state)"
