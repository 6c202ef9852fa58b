//! The format of a session's file.

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::oidc::{Issuer, RedirectUrl, Tokens};

const VERSION: u64 = 1;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    /// The URL of the one gateway that gets these tokens.
    pub gateway: String,
    /// It also serves `<cluster>.<domain>`.
    pub domain: Option<String>,
    /// The gateway's, unless the system's CAs verify it.
    pub certificate_authority: Option<String>,
    pub issuer: Issuer,
    pub authorization_endpoint: String,
    /// Whether it does so in its redirects (RFC 9207).
    pub issuer_names_itself: bool,
    pub flow: Flow,
    pub tokens: Tokens,
    /// When `credential` last opened a browser in which nobody has signed in.
    pub browser_opened_at: Option<Timestamp>,
    /// Of the last renewal.
    pub failure: Option<Failure>,
}

/// How the user has signed in.
#[derive(Clone, Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Flow {
    Browser {
        #[serde(rename = "redirectURL")]
        redirect_url: Option<RedirectUrl>,
    },
    Device,
}

#[derive(Deserialize, Serialize)]
pub struct Failure {
    pub at: Timestamp,
    pub message: String,
}

/// No variant quotes the file.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FormatError {
    #[error("it is damaged; run `spokegate login` again")]
    Malformed,
    #[error("it has the format version {0}, of a newer spokegate; use that, or run `spokegate logout`")]
    Version(u64),
}

impl Session {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, FormatError> {
        let document: Value = serde_json::from_slice(bytes).map_err(|_| FormatError::Malformed)?;
        match document["version"].as_u64().ok_or(FormatError::Malformed)? {
            VERSION => serde_json::from_value(document).map_err(|_| FormatError::Malformed),
            other => Err(FormatError::Version(other)),
        }
    }

    pub(super) fn to_json(&self) -> Value {
        let mut document = serde_json::json!(self);
        document["version"] = VERSION.into();
        document
    }

    /// The command with which to sign in again.
    pub fn login_command(&self) -> String {
        format!("spokegate login {}{}", self.gateway, if matches!(self.flow, Flow::Device) { " --device" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("session-v1.json");

    #[test]
    fn version_1_loads_in_full() {
        assert_eq!(Session::parse(SAMPLE.as_bytes()).unwrap().to_json(), SAMPLE.parse::<Value>().unwrap());
    }

    #[test]
    fn a_cut_file_or_another_version_is_refused() {
        for length in 0..SAMPLE.trim_end().len() {
            assert_eq!(Session::parse(&SAMPLE.as_bytes()[..length]).err(), Some(FormatError::Malformed));
        }
        let newer = SAMPLE.replace("\"version\": 1", "\"version\": 2");
        assert_eq!(Session::parse(newer.as_bytes()).err(), Some(FormatError::Version(2)));
    }
}
