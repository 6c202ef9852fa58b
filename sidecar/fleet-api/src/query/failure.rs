//! Why one cluster gave no answer.

use std::fmt;

use http::StatusCode;

use super::quota::{BufferFull, Exhausted};

/// The `String` of a status is the cluster's own message, [`printable`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    Forbidden(String),
    NotFound(String),
    /// A resourceVersion or a continue token is too old.
    Expired,
    Status(StatusCode, String),
    /// In the hub's words.
    Unavailable(String),
    Disconnected,
    TimedOut,
    /// The deadline passed while the request waited behind the caller's others.
    NotAsked,
    Malformed(&'static str),
    TooLarge(&'static str),
    /// The gateway has no memory left for this caller.
    Busy,
}

pub const NOT_JSON: Failure = Failure::Malformed("it is not the expected JSON");

impl Failure {
    pub fn from_status(code: StatusCode, message: &str) -> Self {
        let message = printable(message, 400);
        match code {
            StatusCode::FORBIDDEN => Self::Forbidden(message),
            StatusCode::NOT_FOUND => Self::NotFound(message),
            StatusCode::GONE => Self::Expired,
            _ => Self::Status(code, message),
        }
    }

    /// Whether the cluster may hold something that the caller should have seen.
    pub fn hides_objects(&self) -> bool {
        !matches!(self, Self::Forbidden(_) | Self::NotFound(_))
    }

    /// A few words for a `Warning` header. None of them is the cluster's.
    pub fn cause(&self) -> String {
        match self {
            Self::Forbidden(_) => "forbidden".into(),
            Self::NotFound(_) => "not found".into(),
            Self::Expired => "expired".into(),
            Self::Status(StatusCode::SERVICE_UNAVAILABLE, _) => "unavailable".into(),
            Self::Status(code, _) => format!("HTTP {}", code.as_u16()),
            Self::Unavailable(why) => printable(why, 60),
            Self::Disconnected => "connection lost".into(),
            Self::TimedOut => "timed out".into(),
            Self::NotAsked => "not asked in time".into(),
            Self::Malformed(_) => "malformed answer".into(),
            Self::TooLarge(_) => "answer too large".into(),
            Self::Busy => "gateway busy".into(),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let detail = match self {
            Self::Forbidden(text) | Self::NotFound(text) | Self::Status(_, text) => text.as_str(),
            Self::Malformed(text) | Self::TooLarge(text) => text,
            _ => "",
        };
        write!(f, "{}{}{detail}", self.cause(), if detail.is_empty() { "" } else { ": " })
    }
}

impl From<Exhausted> for Failure {
    fn from(_: Exhausted) -> Self {
        Self::Busy
    }
}

impl From<BufferFull> for Failure {
    fn from(full: BufferFull) -> Self {
        match full {
            BufferFull::Cluster => Self::TooLarge("its unfinished answers hold more than 32 MiB"),
            BufferFull::Shared => Self::Busy,
        }
    }
}

impl From<serde_json::Error> for Failure {
    fn from(_: serde_json::Error) -> Self {
        NOT_JSON
    }
}

/// Untrusted text as one short line of ASCII, which is safe in a header, a log and a terminal.
pub fn printable(text: &str, max: usize) -> String {
    text.chars().take(max).map(|c| if (' '..='~').contains(&c) { c } else { '?' }).collect()
}
