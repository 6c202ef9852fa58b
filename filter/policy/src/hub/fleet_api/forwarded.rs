//! The headers that reach the fleet API from a caller, and a cluster from the fleet API.

use crate::headers::{Edits, Headers};

/// Removes all others, so that no cookie or other credential passes, whatever its name.
pub(super) fn only_known(headers: &Headers) -> Edits {
    Edits::removing(headers, |name| {
        let describes_content =
            matches!(name, "accept" | "accept-encoding" | "content-type" | "content-length" | "if-none-match");
        // Envoy needs the last two, and its route removes the request id.
        !(name.starts_with(':')
            || describes_content
            || matches!(name, "user-agent" | "x-forwarded-proto" | "x-request-id"))
    })
}
