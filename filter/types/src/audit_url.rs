//! The URLs under `/_fleet/` that read audit records, recordings and open streams, and the hub RBAC right of each.

use std::fmt;

use serde::{Deserialize, Serialize};

/// On the inner listener: a 200 if the caller has the right of their call on all clusters, or on the one that follows.
pub const INNER_RIGHT: &str = "/_fleet/right/";
/// On the inner listener: the open streams of all replicas.
pub const INNER_STREAMS: &str = "/_fleet/streams";

const MAX_ID_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuditUrl<'a> {
    Records,
    Recordings,
    Recording(&'a str),
    Streams,
}

/// What hub RBAC names. None is an object of the API server, and `resourceNames` are clusters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AuditResource {
    Records,
    Recordings,
    Streams,
}

impl<'a> AuditUrl<'a> {
    /// `path` follows `/_fleet`.
    pub(crate) fn parse(path: &'a str) -> Option<Self> {
        match path {
            "/audit" => Some(Self::Records),
            "/recordings" => Some(Self::Recordings),
            "/streams" => Some(Self::Streams),
            _ => path.strip_prefix("/recordings/").filter(|id| is_recording_id(id)).map(Self::Recording),
        }
    }

    pub fn resource(self) -> AuditResource {
        match self {
            Self::Records => AuditResource::Records,
            Self::Recordings | Self::Recording(_) => AuditResource::Recordings,
            Self::Streams => AuditResource::Streams,
        }
    }
}

/// Whether it may be one. Such text is one segment of a URL, and of a path in the store.
fn is_recording_id(text: &str) -> bool {
    (1..=MAX_ID_BYTES).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
}

impl AuditResource {
    pub const GROUP: &str = "spokegate.io";

    pub fn verb(self) -> &'static str {
        match self {
            Self::Records | Self::Streams => "list",
            Self::Recordings => "get",
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Records => "auditrecords",
            Self::Recordings => "recordings",
            Self::Streams => "streams",
        }
    }
}

/// The right, for a message.
impl fmt::Display for AuditResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the verb \"{}\" on {}.{}", self.verb(), self.plural(), Self::GROUP)
    }
}
