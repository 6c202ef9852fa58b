//! The answers of `/_fleet/audit` and `/_fleet/recordings`: JSON lines, of which the last says what is missing.

use serde::{Deserialize, Serialize};
use spokegate_types::names::ClusterName;

use crate::recording::{RecordingEnd, RecordingStart};

/// An answer that does not end with [`Self::End`] has broken off.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SearchLine<T> {
    /// An audit record, a listed recording, or a line of asciicast.
    Item(T),
    /// Sent while nothing is found, so that no proxy closes the connection.
    Heartbeat {},
    End(SearchEnd),
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SearchEnd {
    /// Each reason why the answer lacks something that the store has, or should have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub incomplete: Vec<String>,
    /// What the store itself says was never kept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The caller named no cluster, and may read only these.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only_clusters: Option<Vec<ClusterName>>,
}

/// An item of `/_fleet/recordings`.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListedRecording {
    #[serde(flatten)]
    pub start: RecordingStart,
    /// Absent while the session is open, and if its recorder has crashed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<RecordingEnd>,
}
