//! What the audit store holds of a recorded session beside its events: format version 1.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

/// `<Unix seconds>-<16 hexadecimal digits>`. The filter makes it, and no caller can choose it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct RecordingId {
    started: OffsetDateTime,
    random: u64,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("that is not the id of a recording, which looks like 1798760354-9f2c0a41d7b3e655")]
pub struct InvalidRecordingId;

impl RecordingId {
    /// In UTC, to the second.
    pub fn started(&self) -> OffsetDateTime {
        self.started
    }
}

impl FromStr for RecordingId {
    type Err = InvalidRecordingId;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (seconds, random) = text.split_once('-')?;
            let started = OffsetDateTime::from_unix_timestamp(seconds.parse().ok()?).ok()?;
            Some(Self { started, random: u64::from_str_radix(random, 16).ok()? })
        };
        parse().filter(|id| id.to_string() == text).ok_or(InvalidRecordingId)
    }
}

impl fmt::Display for RecordingId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:016x}", self.started.unix_timestamp(), self.random)
    }
}

impl TryFrom<String> for RecordingId {
    type Error = InvalidRecordingId;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<RecordingId> for String {
    fn from(id: RecordingId) -> Self {
        id.to_string()
    }
}

/// Written before the first byte of a session passes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordingStart {
    pub id: RecordingId,
    /// The id of the session's audit record.
    #[serde(rename = "recordID")]
    pub record_id: String,
    #[serde(with = "time::serde::rfc3339")]
    pub time: OffsetDateTime,
    pub cluster: String,
    /// Absent for a pass-through token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(rename = "as", skip_serializing_if = "Option::is_none")]
    pub impersonated: Option<String>,
    pub namespace: String,
    pub pod: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    /// `exec` or `attach`.
    pub subresource: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub command_truncated: bool,
    pub tty: bool,
    /// Whether input is recorded.
    pub keystrokes: bool,
}

/// Written after the last part. A recording without one is still open, or its recorder has crashed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordingEnd {
    pub id: RecordingId,
    #[serde(with = "time::serde::rfc3339")]
    pub time: OffsetDateTime,
    pub milliseconds: u64,
    pub parts: u32,
    /// Of standard input, whether or not it is recorded.
    pub bytes_in: u64,
    /// Of standard output and standard error.
    pub bytes_out: u64,
    /// Absent unless the cluster has reported it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// Set for the `tar` of `kubectl cp`, whose content is not kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive: Option<Archive>,
    /// Why a part of the session is missing from the recording. Absent if it is complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missed: Option<String>,
    /// Why the recorder ended the session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Archive {
    pub bytes: u64,
    /// In hexadecimal.
    pub sha256: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_has_one_spelling() {
        let id: RecordingId = "1798760354-0f2c0a41d7b3e655".parse().unwrap();
        assert_eq!(id.started().date().to_string(), "2026-12-31");
        for text in ["", "1-1", "+1-0f2c0a41d7b3e655", "1-0F2C0A41D7B3E655", "1-0f2c0a41d7b3e655/..", "-1-0"] {
            assert_eq!(text.parse::<RecordingId>(), Err(InvalidRecordingId), "{text}");
        }
    }

    #[test]
    fn version_1_is_read_and_written_in_full() {
        let (start, end) = include_str!("recording-v1.jsonl").trim_end().split_once('\n').unwrap();
        assert_eq!(serde_json::to_string(&serde_json::from_str::<RecordingStart>(start).unwrap()).unwrap(), start);
        assert_eq!(serde_json::to_string(&serde_json::from_str::<RecordingEnd>(end).unwrap()).unwrap(), end);
    }
}
