//! The hub's settings for audit records, their store, and recordings.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Audit {
    pub enabled: bool,
    /// Records the command of an exec, which may hold secrets.
    pub commands: bool,
    /// A `file://`, `s3://`, `gs://` or `az://` URL.
    pub store: Option<String>,
    /// Without it, nothing is deleted from the store.
    #[serde(with = "humantime_serde")]
    pub retention: Option<Duration>,
    /// The store's server, if it is not the cloud's own.
    pub endpoint: Option<String>,
    /// PEM certificates that verify that server, besides the system's.
    pub certificate_authority: Option<String>,
    pub s3_region: Option<String>,
    pub azure_account: Option<String>,
    pub spool: Spool,
}

impl Default for Audit {
    fn default() -> Self {
        Self {
            enabled: true,
            commands: false,
            store: None,
            retention: None,
            endpoint: None,
            certificate_authority: None,
            s3_region: None,
            azure_account: None,
            spool: Spool::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Spool {
    /// The size of its volume.
    pub size_bytes: u64,
    pub when_full: WhenFull,
    #[serde(with = "humantime_serde")]
    pub upload_interval: Duration,
}

impl Default for Spool {
    fn default() -> Self {
        Self { size_bytes: 2 << 30, when_full: WhenFull::Refuse, upload_interval: Duration::from_secs(5) }
    }
}

impl Spool {
    /// What records may take, and recordings as much again. The rest is for the file system, and for the records of
    /// requests that are open when the bound is reached.
    pub fn bound_bytes(&self) -> u64 {
        self.size_bytes / 5 * 2
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WhenFull {
    Refuse,
    Drop,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Recording {
    pub mode: RecordingMode,
    /// Also records what is typed, which may hold passwords.
    pub keystrokes: bool,
    /// Lets a port-forward through where recording is required.
    pub allow_port_forward: bool,
}

// In the order of strictness.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum RecordingMode {
    #[default]
    Off,
    BestEffort,
    Required,
}

impl From<RecordingMode> for spokegate_types::recording::Mode {
    fn from(mode: RecordingMode) -> Self {
        match mode {
            RecordingMode::Off => Self::Off,
            RecordingMode::BestEffort => Self::BestEffort,
            RecordingMode::Required => Self::Required,
        }
    }
}
