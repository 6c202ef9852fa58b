//! The ServiceAccount token by which an agent joins a Spoke that has `spec.agentIssuer`.
//!
//! Its audience names one hub, one Spoke and one key, so it is of no use without that key, and no API server takes it.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

/// The shortest lifetime that an API server issues, and the longest that the hub accepts.
pub const LIFETIME: Duration = Duration::from_secs(600);
const AUDIENCE_PREFIX: &str = "spokegate:join:";

/// The agent sends it only to a hub that it has verified.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct JoinToken(pub String);

impl fmt::Debug for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JoinToken")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Audience<'a> {
    /// The id of one of its fleet CAs.
    pub hub: &'a str,
    pub cluster: &'a str,
    /// The id of the agent's key.
    pub key: &'a str,
}

impl<'a> Audience<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let parts: Vec<_> = text.strip_prefix(AUDIENCE_PREFIX)?.splitn(3, ':').collect();
        let [hub, cluster, key] = parts[..] else { return None };
        Some(Self { hub, cluster, key })
    }
}

impl fmt::Display for Audience<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{AUDIENCE_PREFIX}{}:{}:{}", self.hub, self.cluster, self.key)
    }
}
