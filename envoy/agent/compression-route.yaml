# Envoy picks a request's HTTP filters by the route that matches before any has run, which can only be this one. So no
# other request passes the compression filter. An admitted request then matches an earlier route.
match:
  prefix: /
  headers: [{name: $offer, present_match: true}]
typed_per_filter_config:
  compression: {"@type": type.googleapis.com/envoy.config.route.v3.FilterConfig, config: {}}
direct_response: {status: 500}
