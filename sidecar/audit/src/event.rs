//! The record of something that happened on the hub, such as an approval or a join.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use spokegate_types::terminal_controls::escape_in_json;

use crate::layout::timestamp;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HubEvent {
    /// The same on each replica that sees the event.
    pub id: String,
    pub event: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub details: Value,
}

impl HubEvent {
    /// `key` tells it from every other event of its kind.
    pub fn new(event: &str, key: &[&str]) -> Self {
        let id = hex::encode(&Sha256::digest(serde_json::json!([event, key]).to_string())[..16]);
        Self { id, event: event.into(), user: None, cluster: None, resource: None, name: None, details: Value::Null }
    }

    pub fn about(self, resource: &str, name: &str) -> Self {
        Self { resource: Some(resource.into()), name: Some(name.into()), ..self }
    }

    pub fn by(self, user: Option<&str>) -> Self {
        Self { user: user.map(String::from), ..self }
    }

    pub fn on(self, cluster: &str) -> Self {
        Self { cluster: Some(cluster.into()), ..self }
    }

    pub fn with(self, details: Value) -> Self {
        Self { details, ..self }
    }

    /// With its newline.
    pub(crate) fn line(&self, time: SystemTime) -> Vec<u8> {
        #[derive(Serialize)]
        struct Record<'a> {
            time: String,
            stage: &'a str,
            #[serde(flatten)]
            event: &'a HubEvent,
        }
        json_line(&Record { time: timestamp(time), stage: "event", event: self })
    }
}

pub(crate) fn json_line(record: &impl Serialize) -> Vec<u8> {
    (escape_in_json(&serde_json::to_string(record).expect("a record has string keys")) + "\n").into()
}
