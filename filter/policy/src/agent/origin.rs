//! Lets a trusted UI recognise the requests of its own pages, whose `Origin` is the gateway's and not its `Host`.

use spokegate_types::config::Scheme;

use crate::{headers::Edits, request::Request};

/// Another site's `Origin` stays as it is, for the Service to refuse. `host` is the `Host` that the Service gets.
pub(super) fn adapt(request: &Request, scheme: Scheme, host: &str, edits: &mut Edits) {
    if !request.headers.has("origin") || request.is_cross_origin() {
        return;
    }
    // Services compare it with `Host`, `X-Forwarded-Host` or a configured URL. No value equals all three, but they take
    // a request without one for their own.
    edits.remove("origin");
    // WebSocket servers may require one.
    if request.is_upgrade() {
        let scheme = if scheme == Scheme::Https { "https" } else { "http" };
        edits.add("origin", format!("{scheme}://{host}"));
    }
}
