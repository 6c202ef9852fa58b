# The filter's local replies are already a Status. Only they have no response code details.
filter:
  extension_filter:
    name: envoy.access_loggers.extension_filters.cel
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
      expression: "!has(response.code_details) || response.code_details == ''"
body_format_override:
  content_type: application/json
  text_format_source: {inline_string: "%LOCAL_REPLY_BODY%"}
