//! The edits that we make to header maps.

use std::{borrow::Cow, rc::Rc};

pub use crate::header_map::Headers;

pub(crate) const AUTHORIZATION: &str = "authorization";
pub(crate) const SUBPROTOCOL: &str = "sec-websocket-protocol";

/// A header's value. One that is shared with a cache entry is not copied for each request.
pub enum Value {
    Bytes(Cow<'static, [u8]>),
    Shared(Rc<str>),
}

impl Value {
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Shared(text) => text.as_bytes(),
        }
    }
}

impl From<&'static str> for Value {
    fn from(text: &'static str) -> Self {
        Self::Bytes(text.as_bytes().into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes.into())
    }
}

pub enum Edit {
    /// Every copy goes.
    Remove(String),
    /// Only for a header that occurs once at most, such as `:path`.
    Replace(&'static str, Value),
    Add(Cow<'static, str>, Value),
    /// Adds headers that a cache entry holds.
    AddAll(Rc<[(Cow<'static, str>, String)]>),
    /// Sets the filter state `ROUTE_STATE`.
    Route(&'static str),
    /// Replaces the upstream connection's ALPN list, which is separated by commas.
    Alpn(String),
}

const EDITS_CAPACITY: usize = 16;

/// Changes to a header map, to be made in order. Each one is a call to the host.
#[derive(Default)]
pub struct Edits(pub Vec<Edit>);

impl Edits {
    /// Removes each header of `headers` whose name matches `predicate`.
    pub(crate) fn removing(headers: &Headers, predicate: impl Fn(&str) -> bool) -> Self {
        let mut edits = Self(Vec::with_capacity(EDITS_CAPACITY));
        // A name that occurs twice is removed twice, which costs less than to look for that.
        headers.iter().filter(|(name, _)| predicate(name)).for_each(|(name, _)| edits.remove(name));
        edits
    }

    /// Envoy matches the route again after the filter has run, because header edits clear its route cache.
    pub(crate) fn route(&mut self, to: &'static str) {
        self.0.push(Edit::Route(to));
    }

    pub(crate) fn alpn(&mut self, protocols: String) {
        self.0.push(Edit::Alpn(protocols));
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.0.push(Edit::Remove(name.into()));
    }

    pub(crate) fn replace(&mut self, name: &'static str, value: impl Into<Value>) {
        self.0.push(Edit::Replace(name, value.into()));
    }

    pub(crate) fn add(&mut self, name: impl Into<Cow<'static, str>>, value: impl Into<Value>) {
        self.0.push(Edit::Add(name.into(), value.into()));
    }
}

/// Whether `name` begins with `prefix`. CGI-style servers read `_` as `-`, so we do too.
pub(crate) fn has_prefix(name: &str, prefix: &str) -> bool {
    name.len() >= prefix.len() && name.bytes().zip(prefix.bytes()).all(|(a, b)| a == b || (a == b'_' && b == b'-'))
}

/// Whether a client's copy of a header must be stripped: it asserts identity or origin, or controls Envoy.
pub(crate) fn is_spoofable(name: &str) -> bool {
    // Envoy has overwritten this one, and finds no route without it.
    if name == "x-forwarded-proto" {
        return false;
    }
    ["x-spokegate-", "x-remote-", "x-forwarded-", "x-envoy-", "x-real-ip"].iter().any(|prefix| has_prefix(name, prefix))
        || matches!(name, "forwarded" | "proxy-authorization")
}

pub(crate) fn is_internal(name: &str) -> bool {
    has_prefix(name, "x-spokegate-") || has_prefix(name, "x-remote-")
}
