# The filter calls this listener to have an OIDC token's signature verified, and caches the result. So a token works in
# a header or a subprotocol, and other callers pay nothing for OIDC.
name: verifier
address: {pipe: {path: $socket, mode: 384}}
ignore_global_conn_limit: true
filter_chains:
  - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: verifier
          max_request_headers_kb: 512
          http_filters:
            - name: issuers
              config_discovery:
                config_source: $issuers_source
                type_urls: [type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication]
            - name: envoy.filters.http.router
              typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
          route_config:
            virtual_hosts:
              - name: verifier
                domains: ["*"]
                routes:
                  # jwt_authn allows requests that match no rule, so only its metadata proves that it verified the
                  # token.
                  - match:
                      prefix: /
                      dynamic_metadata:
                        - filter: envoy.filters.http.jwt_authn
                          path: [{key: verified}, {key: iss}]
                          value: {present_match: true}
                    direct_response: {status: 200}
                  - match: {prefix: /}
                    direct_response: {status: 503}
