issuer: $url
audiences: $audiences
local_jwks: {inline_string: $keys}
from_headers: [{name: authorization, value_prefix: "Bearer "}]
require_expiration: true
payload_in_metadata: verified
clear_route_cache: true
