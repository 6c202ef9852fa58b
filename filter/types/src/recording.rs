//! Recording of exec and attach: its settings, and what the filter tells the recorder of a session.

use serde::{Deserialize, Serialize};

/// The Envoy cluster of the recorder, which runs in the fleet API's container, and the route to it.
pub const RECORDER: &str = "recorder";
/// Where Envoy checks the recorder's health. A session comes with the path `/`.
pub const HEALTH_PATH: &str = "/healthz";
/// The route from the inner listener for upgrades to agents.
pub const INNER_UPGRADE_ROUTE: &str = "inner-upgrade";
/// From hub Envoy to the recorder: a [`Session`], as JSON in base64url.
pub const SESSION_HEADER: &str = "x-spokegate-session";
/// From the recorder, on its request and on its response: [`RECORDED`], or why it does not record.
pub const OUTCOME_HEADER: &str = "x-spokegate-recorded";
pub const RECORDED: &str = "true";
/// The nonce that an agent echoes if it frames the stream. See `filter/half-close`.
pub const FRAMING_HEADER: &str = "x-spokegate-framing";

/// From the laxest to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    #[default]
    Off,
    BestEffort,
    Required,
}

impl Mode {
    pub fn is_off(&self) -> bool {
        *self == Self::Off
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct RecordingConfig {
    /// A Spoke's may be stricter.
    pub mode: Mode,
    pub allow_port_forward: bool,
    pub recorder: Recorder,
}

/// Whether this hub can record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Recorder {
    #[default]
    NoStore,
    NoFleetApi,
    Present,
}

/// How a subprotocol of exec and attach carries its channels' bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Binary,
    Base64,
}

impl Encoding {
    /// `None` for a subprotocol that the recorder cannot decode. With no name, the API server uses its first one.
    pub fn of(subprotocol: &[u8]) -> Option<Self> {
        let unversioned = match subprotocol {
            [] => return Some(Self::Binary),
            [b'v', b'2'..=b'5', b'.', rest @ ..] | rest => rest,
        };
        match unversioned {
            b"channel.k8s.io" => Some(Self::Binary),
            b"base64.channel.k8s.io" => Some(Self::Base64),
            _ => None,
        }
    }
}

/// The channels of exec and attach, with their numbers in a WebSocket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Channel {
    Stdin = 0,
    Stdout = 1,
    Stderr = 2,
    /// The `Status` with which the command ended.
    Error = 3,
    Resize = 4,
}

/// All that the recorder learns of the request. Its credential and its other headers stay in Envoy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Session {
    pub id: String,
    pub record_id: String,
    pub is_required: bool,
    pub cluster: String,
    pub user: Option<String>,
    pub impersonated: Option<String>,
    pub namespace: String,
    pub pod: String,
    pub container: Option<String>,
    pub subresource: String,
    pub command: Vec<String>,
    pub is_command_truncated: bool,
    pub tty: bool,
    /// Where the caller is told that the session is recorded.
    pub notice: Option<Channel>,
    /// The channel that carries the archive, if the command is the `tar` of `kubectl cp`.
    pub archive: Option<Channel>,
}
