# The filter's local replies are already a Status.
filter: $when
body_format_override:
  content_type: application/json
  text_format_source: {inline_string: "%LOCAL_REPLY_BODY%"}
