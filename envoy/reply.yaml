# Turns Envoy's own local replies that match `$when` into a Kubernetes Status.
filter: $when
status_code: $code
body_format_override:
  content_type: application/json
  omit_empty_values: true
  json_format:
    kind: Status
    apiVersion: v1
    metadata: {}
    status: Failure
    message: $message
    reason: $reason
    code: "%RESPONSE_CODE%"
