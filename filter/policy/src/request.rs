//! What the filter knows of a request.

use spokegate_types::fleet_url::is_fleet_url;

use crate::{headers::Headers, status::Denial};

/// `kubectl exec` puts its whole command into the URL, and scripts of tens of KiB do occur.
const MAX_URL_BYTES: usize = 128 * 1024;

#[derive(Default)]
pub struct Request {
    pub headers: Headers,
    /// Whether the connection has a client certificate, which no header can claim.
    pub has_certificate: bool,
    pub body: Body,
    /// Whether it came to the hub's inner listener, which no header can claim either.
    pub is_inner: bool,
    /// The caller's address. Empty unless it is an upgrade, or [`Self::is_for_fleet_api`].
    pub source: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Body {
    /// The request ends with its headers.
    #[default]
    None,
    Follows,
    /// HTTP/1.0 with `Transfer-Encoding`.
    ChunkedHttp10,
}

impl Request {
    pub(crate) fn method(&self) -> &str {
        self.headers.text(":method").unwrap_or_default()
    }

    pub(crate) fn authority(&self) -> &str {
        self.headers.text(":authority").unwrap_or_default()
    }

    /// The path and the query.
    pub(crate) fn url(&self) -> Result<&str, Denial> {
        match self.headers.text(":path") {
            Some(url) if url.len() > MAX_URL_BYTES => {
                Err(Denial::new(414, format!("the URL is longer than {MAX_URL_BYTES} bytes; send the data in a body")))
            }
            Some(url) if url.starts_with('/') => Ok(url),
            _ => Err(Denial::new(400, "the URL must be a path in UTF-8; percent-encode other bytes")),
        }
    }

    /// Denies what Envoy takes, and a server would refuse or read differently.
    pub(crate) fn check_framing(&self) -> Result<(), Denial> {
        // Go ignores the header, so a proxy in front of us may take the body for a second request (request smuggling).
        if self.body == Body::ChunkedHttp10 {
            return Err(Denial::new(400, "HTTP/1.0 has no Transfer-Encoding; send a Content-Length, or use HTTP/1.1"));
        }
        // After a switch to h2c, say, a server would take requests that no filter has seen. Envoy's own check is skipped,
        // since no route matches before the filter has run.
        let is_known = |name: &[u8]| name.eq_ignore_ascii_case(b"websocket") || name.eq_ignore_ascii_case(b"spdy/3.1");
        if !self.headers.all("upgrade").all(is_known) {
            return Err(Denial::new(403, "only WebSocket and SPDY/3.1 upgrades pass; leave out the Upgrade header"));
        }
        // Envoy joins them with a comma.
        if self.authority().contains(',') {
            return Err(Denial::new(400, "the request has more than one Host header; send one"));
        }
        if self.headers.all("expect").any(|value| !value.is_empty() && !value.eq_ignore_ascii_case(b"100-continue")) {
            return Err(Denial::new(417, "the only Expect header that is supported is 100-continue"));
        }
        Ok(())
    }

    /// Whether Go's client would repeat it after a server has closed the connection. An upgrade may run a command.
    pub(crate) fn is_replayable(&self) -> bool {
        matches!(self.method(), "GET" | "HEAD" | "OPTIONS" | "TRACE") && self.body == Body::None && !self.is_upgrade()
    }

    /// Whether a browser asks for a page, against whose URL it will resolve links.
    pub(crate) fn is_for_page(&self) -> bool {
        matches!(self.method(), "GET" | "HEAD")
            && self.headers.text("accept").is_some_and(|accept| accept.starts_with("text/html"))
    }

    pub fn is_for_fleet_api(&self) -> bool {
        self.headers.all(":path").next().is_some_and(is_fleet_url)
    }

    pub fn is_upgrade(&self) -> bool {
        self.headers.has("upgrade")
    }

    /// Whether a browser sends this for a page of another origin, or for a sandboxed one.
    pub(crate) fn is_cross_origin(&self) -> bool {
        let own = |origin: &[u8]| {
            origin.strip_prefix(b"https://").is_some_and(|host| host.eq_ignore_ascii_case(self.authority().as_bytes()))
        };
        // A GET for an image or a link has no `Origin`. `none` is a URL that the user typed.
        let own_site = |site: &[u8]| matches!(site, b"same-origin" | b"none");
        !self.headers.all("origin").all(own) || !self.headers.all("sec-fetch-site").all(own_site)
    }
}

/// Splits a URL before its `?`.
pub(crate) fn split_query(url: &str) -> (&str, &str) {
    url.split_at(url.find('?').unwrap_or(url.len()))
}

/// Whether `path` is `prefix` or is below it, by whole segments.
pub(crate) fn is_within(path: &str, prefix: &str) -> bool {
    path.strip_prefix(prefix.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
