//! Rewrites response headers (cookies, redirects, CSP) so that they cannot act outside the request's `Scope`.

use super::{cookie, redirect};
use crate::{
    headers::{Edits, Headers},
    status::Denial,
};

/// The part of the gateway's URL space that a request was authorized for.
#[derive(Debug, Default)]
pub(crate) struct Scope {
    /// The path prefix of the upstream, without a trailing slash.
    pub prefix: String,
    pub authority: String,
    pub request_path: String,
    /// The Service's in-cluster DNS name. `None` for an API server.
    pub service_host: Option<String>,
    /// The `serverName` of each of its entries that has one.
    pub server_names: Vec<String>,
    pub is_authenticated: bool,
    pub trusted_ui: bool,
}

/// Whether a header applies to the whole origin, which all clusters share.
fn is_origin_wide(name: &str) -> bool {
    matches!(name, "alt-svc" | "clear-site-data" | "strict-transport-security" | "nel" | "report-to")
}

fn needs_trusted_ui(name: &str) -> bool {
    matches!(name, "service-worker-allowed" | "refresh")
}

/// Whether `Scope::confine` may remove, rewrite or add a header of this name.
pub(crate) fn is_confined(name: &str) -> bool {
    is_origin_wide(name)
        || needs_trusted_ui(name)
        || matches!(name, "set-cookie" | "location" | "content-security-policy")
}

impl Scope {
    pub fn confine(&self, headers: &Headers) -> Result<Edits, Denial> {
        let mut edits = Edits::removing(headers, |name| {
            is_origin_wide(name) || (needs_trusted_ui(name) && !self.trusted_ui) || name == "set-cookie"
        });
        // HTTP/2 allows a length beside trailers, but for an HTTP/1.1 caller they only follow chunks.
        if headers.has("trailer") {
            edits.remove("content-length");
        }
        if !self.trusted_ui {
            // A second CSP header can only tighten the first.
            edits.add("content-security-policy", "sandbox");
        }
        for cookie in headers.all("set-cookie").filter_map(|cookie| cookie::confine(cookie, self)) {
            edits.add("set-cookie", cookie);
        }
        if headers.has("location") {
            let only = headers.text("location").filter(|_| headers.all("location").count() == 1);
            match only.and_then(|location| redirect::confine(location, self)) {
                Some(location) => edits.replace("location", location),
                // client-go sends its token to whatever host a redirect names.
                None if self.is_authenticated && headers.text(":status").is_none_or(|code| code.starts_with('3')) => {
                    let cause = format!("the managed cluster answered with a redirect out of {}/", self.prefix);
                    let hint = "It could carry your credential elsewhere; have the server redirect within its prefix";
                    return Err(Denial::new(502, format!("{cause}. {hint}")));
                }
                None => {}
            }
        }
        Ok(edits)
    }
}
