# How the HTTP connection manager for framed upgrades differs from the one in http.yaml. The hub's x-spokegate-framing
# is a nonce that the wasm filter removes, so no server can echo it.
first_filter:
  name: envoy.filters.http.set_filter_state
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.filters.http.set_filter_state.v3.Config
    on_request_headers:
      - object_key: framing
        factory_key: envoy.string
        format_string: {text_format_source: {inline_string: "%REQ(x-spokegate-framing)%"}}
response_headers:
  - header: {key: x-spokegate-framing, value: "%FILTER_STATE(framing:PLAIN)%"}
    append_action: OVERWRITE_IF_EXISTS_OR_ADD
service_cluster:
  extension:
    name: envoy.router.cluster_specifier_plugin.lua
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.router.cluster_specifiers.lua.v3.LuaConfig
      default_cluster: none
      source_code:
        inline_string: |
          function envoy_on_route(request)
            return request:headers():get("x-spokegate-upstream") .. "/upgrade"
          end
