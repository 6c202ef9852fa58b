//! Reads one list or Table item by item. Its fields may come in any order, as a CRD's do.

use std::sync::Arc;

use serde::{Deserialize, de::IgnoredAny};

use super::{
    json::JsonReader,
    object::{Labeller, check_version, is_kind},
    row::{Column, Item},
};
use crate::{
    clusters::Body,
    query::{
        failure::{Failure, NOT_JSON},
        quota::Buffer,
        request::Format,
    },
};

const MAX_FIELDS: usize = 16;
const CONTINUE_BYTES: usize = 4096;

/// The fields of a list beside its items, as far as they have been read.
#[derive(Clone, Debug, Default)]
pub struct Head {
    pub kind: Option<String>,
    /// Empty if the API has none, as that of metrics.
    pub version: Option<String>,
    pub continue_token: Option<String>,
    pub remaining: Option<u64>,
    pub columns: Option<Arc<[Column]>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Start,
    /// After the value of a field.
    Fields,
    FirstItem,
    Items,
    End,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Array {
    Objects,
    Rows,
}

pub struct ListReader {
    json: JsonReader,
    labeller: Labeller,
    state: State,
    array: Option<Array>,
    fields: usize,
    pub head: Head,
}

impl ListReader {
    pub fn new(body: Body, labeller: Labeller, memory: Buffer, max_bytes: u64) -> Self {
        let json = JsonReader::new(body, memory, max_bytes);
        Self { json, labeller, state: State::Start, array: None, fields: 0, head: Head::default() }
    }

    /// What is left of `max_bytes`.
    pub fn remaining_bytes(&self) -> u64 {
        self.json.remaining_bytes()
    }

    /// `None` once the whole body has been read and found complete.
    pub async fn next(&mut self) -> Result<Option<Item>, Failure> {
        loop {
            match self.state {
                State::Start => {
                    self.json.expect(b'{').await?;
                    self.field().await?;
                }
                State::Fields if self.json.eat(b',').await? => self.field().await?,
                State::Fields => self.finish().await?,
                State::FirstItem | State::Items if self.json.eat(b']').await? => self.state = State::Fields,
                State::FirstItem => return self.item().await.map(Some),
                State::Items => {
                    self.json.expect(b',').await?;
                    return self.item().await.map(Some);
                }
                State::End => return Ok(None),
            }
        }
    }

    async fn item(&mut self) -> Result<Item, Failure> {
        self.state = State::Items;
        let value = self.json.value().await?;
        match self.array {
            Some(Array::Rows) => Item::from_row(&self.labeller, self.head.columns.as_ref(), &value),
            _ => Item::from_object(&self.labeller, &value),
        }
    }

    async fn field(&mut self) -> Result<(), Failure> {
        self.state = State::Fields;
        self.fields += 1;
        if self.fields > MAX_FIELDS {
            return Err(NOT_JSON);
        }
        let key: String = serde_json::from_slice(&self.json.value().await?)?;
        self.json.expect(b':').await?;
        let is_table = matches!(self.labeller.read.format, Format::Table(_));
        let array = match key.as_str() {
            "items" => Array::Objects,
            "rows" if is_table => Array::Rows,
            _ => {
                let value = self.json.value().await?;
                return self.read_head(&key, &value, is_table);
            }
        };
        if self.array.replace(array).is_some() {
            return Err(NOT_JSON);
        }
        if is_table && array == Array::Objects {
            self.head.columns = Some(Column::defaults());
        }
        if self.json.eat(b'[').await? {
            self.state = State::FirstItem;
        } else if self.json.value().await? != "null" {
            return Err(NOT_JSON);
        }
        Ok(())
    }

    fn read_head(&mut self, key: &str, value: &[u8], is_table: bool) -> Result<(), Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            resource_version: Option<String>,
            r#continue: Option<String>,
            remaining_item_count: Option<i64>,
        }
        match key {
            "kind" => self.head.kind = Some(serde_json::from_slice(value)?).filter(|kind: &String| is_kind(kind)),
            "columnDefinitions" if is_table => self.head.columns = Some(Column::parse_all(value)?),
            "metadata" => {
                let metadata: Metadata = serde_json::from_slice(value)?;
                check_version(self.head.version.insert(metadata.resource_version.unwrap_or_default()))?;
                self.head.continue_token = metadata.r#continue.filter(|token| !token.is_empty());
                self.head.remaining = metadata.remaining_item_count.and_then(|count| count.try_into().ok());
                if self.head.continue_token.as_ref().is_some_and(|token| token.len() > CONTINUE_BYTES) {
                    return Err(Failure::TooLarge("a continue token has more than 4 KiB"));
                }
            }
            _ => drop(serde_json::from_slice::<IgnoredAny>(value)?),
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<(), Failure> {
        self.json.expect(b'}').await?;
        if self.json.peek().await?.is_some() || self.array.is_none() || self.head.kind.is_none() {
            return Err(Failure::Malformed("it is not one list"));
        }
        self.head.version.get_or_insert_default();
        self.state = State::End;
        Ok(())
    }
}
