# Selects local replies by a CEL expression.
extension_filter:
  name: envoy.access_loggers.extension_filters.cel
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
    expression: $expression
