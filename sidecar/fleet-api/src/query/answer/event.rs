//! Reads the events of one cluster's watch.

use std::sync::Arc;

use http::StatusCode;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    json::JsonReader,
    object::{Labeller, check_version, is_kind},
    row::{Column, Item, single_item},
};
use crate::{
    clusters::Body,
    query::{failure::Failure, quota::Buffer},
};

pub enum Event {
    /// `ADDED`, `MODIFIED` or `DELETED`.
    Change(&'static str, Box<Item>),
    Bookmark {
        kind: String,
        version: String,
    },
}

pub struct EventReader {
    json: JsonReader,
    labeller: Labeller,
    columns: Option<Arc<[Column]>>,
}

#[derive(Deserialize)]
struct RawEvent<'a> {
    r#type: String,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Bookmark {
    kind: String,
    metadata: BookmarkMetadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BookmarkMetadata {
    resource_version: String,
}

#[derive(Deserialize)]
struct ErrorStatus {
    code: u16,
    #[serde(default)]
    message: String,
}

impl EventReader {
    pub fn new(body: Body, labeller: Labeller, memory: Buffer) -> Self {
        Self { json: JsonReader::new(body, memory, u64::MAX), labeller, columns: None }
    }

    /// Waits for the first byte of an event, or for the end.
    pub async fn ready(&mut self) -> Result<(), Failure> {
        self.json.peek().await.map(drop)
    }

    /// `None` if the cluster has ended the watch between two events.
    pub async fn next(&mut self) -> Result<Option<Event>, Failure> {
        if self.json.peek().await?.is_none() {
            return Ok(None);
        }
        let value = self.json.value().await?;
        let event: RawEvent = serde_json::from_slice(&value)?;
        let object = event.object.get().as_bytes();
        let event = match event.r#type.as_str() {
            "ADDED" => self.change("ADDED", object)?,
            "MODIFIED" => self.change("MODIFIED", object)?,
            "DELETED" => self.change("DELETED", object)?,
            "BOOKMARK" => self.bookmark(object)?,
            "ERROR" => {
                let status: ErrorStatus = serde_json::from_slice(object)?;
                let code = StatusCode::from_u16(status.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
                return Err(Failure::from_status(code, &status.message));
            }
            _ => return Err(Failure::Malformed("an event has an unknown type")),
        };
        let version = match &event {
            Event::Change(_, item) => &item.object.version,
            Event::Bookmark { version, .. } => version,
        };
        if version.is_empty() { Err(Failure::Malformed("an event has no resourceVersion")) } else { Ok(Some(event)) }
    }

    fn change(&mut self, change: &'static str, object: &[u8]) -> Result<Event, Failure> {
        Ok(Event::Change(change, Box::new(single_item(&self.labeller, &mut self.columns, object)?)))
    }

    fn bookmark(&mut self, object: &[u8]) -> Result<Event, Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Table<'a> {
            #[serde(borrow)]
            column_definitions: Option<&'a RawValue>,
        }
        // If a bookmark is the first event of a watch, it is the one that has the columns.
        if let Some(json) = serde_json::from_slice::<Table>(object)?.column_definitions {
            let given = Column::parse_all(json.get().as_bytes())?;
            self.columns = Some(given).filter(|given| !given.is_empty()).or(self.columns.take());
        }
        let Bookmark { kind, metadata } = serde_json::from_slice(object)?;
        check_version(&metadata.resource_version)?;
        if !is_kind(&kind) {
            return Err(Failure::Malformed("an object has no kind"));
        }
        Ok(Event::Bookmark { kind, version: metadata.resource_version })
    }
}
