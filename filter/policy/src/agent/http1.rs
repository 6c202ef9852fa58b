//! What a request needs if it may leave the agent over HTTP/1.1.

use crate::{headers::Edits, request::Request};

pub(super) fn adapt(request: &Request, edits: &mut Edits) {
    // With no GOAWAY, a server may close an idle connection just as a request arrives. Envoy's router consumes this
    // header, and the hub has removed a caller's own.
    if request.is_replayable() {
        edits.add("x-envoy-retry-on", "reset");
    }
    // An HTTP/2 caller may send a length and trailers, but here trailers only follow chunks.
    if request.headers.has("trailer") && !request.is_upgrade() {
        edits.remove("content-length");
    }
}
