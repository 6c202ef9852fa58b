//! Removes the trailers that would be refused, dropped or rewritten as headers, since some servers and clients merge the
//! two. Hub and agent both do, as either may be of the last release.

use crate::{
    headers::{AUTHORIZATION, Edits, Headers, SUBPROTOCOL, has_prefix, is_spoofable},
    impersonation::is_impersonation,
    response,
};

pub fn of_request(trailers: &Headers) -> Edits {
    Edits::removing(trailers, |name| {
        is_spoofable(name)
            || is_impersonation(name)
            || is_framing(name)
            || has_prefix(name, SUBPROTOCOL)
            || has_prefix(name, "if-")
            || matches!(name, AUTHORIZATION | "x-forwarded-proto" | "audit-id" | "cookie" | "origin")
    })
}

pub fn of_response(trailers: &Headers) -> Edits {
    Edits::removing(trailers, |name| response::is_confined(name) || is_framing(name))
}

/// What RFC 9110 keeps out of trailers. An HTTP/2 server or client resets the stream for some of these.
fn is_framing(name: &str) -> bool {
    const NAMES: [&str; 19] = [
        "cache-control",
        "connection",
        "content-encoding",
        "content-length",
        "content-range",
        "content-type",
        "expect",
        "host",
        "keep-alive",
        "max-forwards",
        "pragma",
        "proxy-authenticate",
        "proxy-connection",
        "range",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
        "www-authenticate",
    ];
    NAMES.iter().any(|known| name.len() == known.len() && has_prefix(name, known))
}
