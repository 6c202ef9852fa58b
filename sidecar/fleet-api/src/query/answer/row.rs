//! An item of an answer: a labelled object, with its cells if the caller asked for a Table.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use spokegate_types::terminal_controls;

use super::object::{Labeller, Object, write_on_one_line};
use crate::query::{failure::Failure, request::Format};

const MAX_COLUMNS: usize = 64;
/// What an item takes in memory beside its text.
const ITEM_OVERHEAD: usize = 320;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub cell_type: String,
    pub format: String,
    pub description: String,
    pub priority: i32,
}

/// What the API server shows for a resource that has no columns of its own.
static DEFAULT_COLUMNS: LazyLock<Arc<[Column]>> =
    LazyLock::new(|| Arc::new([Column::new("Name", "string", "name", ""), Column::new("Created At", "date", "", "")]));

impl Column {
    pub fn new(name: &str, cell_type: &str, format: &str, description: &str) -> Self {
        let (name, cell_type, format) = (name.into(), cell_type.into(), format.into());
        Self { name, cell_type, format, description: description.into(), priority: 0 }
    }

    pub fn defaults() -> Arc<[Self]> {
        DEFAULT_COLUMNS.clone()
    }

    /// A cluster's `columnDefinitions`, with names that are printable, distinct, and not the gateway's `Cluster`.
    pub fn parse_all(json: &[u8]) -> Result<Arc<[Self]>, Failure> {
        if json.len() > 256 * 1024 {
            return Err(Failure::TooLarge("a Table's columns have more than 256 KiB"));
        }
        let given: Vec<Self> = serde_json::from_slice::<Option<_>>(json)?.unwrap_or_default();
        if given.len() > MAX_COLUMNS {
            return Err(Failure::TooLarge("a Table has more than 64 columns"));
        }
        let clean =
            |text: &str, max| text.chars().filter(|c| !terminal_controls::is_control(*c)).take(max).collect::<String>();
        let mut columns: Vec<Self> = Vec::new();
        for column in given {
            let mut base = clean(&column.name, 64);
            if base.trim().eq_ignore_ascii_case("cluster") {
                base = "Object Cluster".into();
            }
            let (mut name, mut number) = (base.clone(), 1);
            while columns.iter().any(|earlier| earlier.name == name) {
                number += 1;
                name = format!("{base} {number}");
            }
            let (cell_type, format) = (clean(&column.cell_type, 16), clean(&column.format, 16));
            columns.push(Self { name, cell_type, format, description: clean(&column.description, 256), ..column });
        }
        Ok(columns.into())
    }
}

#[derive(Debug)]
pub struct Cells {
    pub columns: Arc<[Column]>,
    /// A JSON array, in the order of `columns`.
    pub json: Vec<u8>,
    pub conditions: Vec<u8>,
}

#[derive(Debug)]
pub struct Item {
    pub object: Object,
    pub cells: Option<Cells>,
}

impl Item {
    pub fn from_object(labeller: &Labeller, json: &[u8]) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Created {
            metadata: Timestamp,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Timestamp {
            creation_timestamp: Option<String>,
        }
        let object = labeller.label(json)?;
        let mut cells = None;
        if let Format::Table(_) = labeller.read.format {
            let created = serde_json::from_slice::<Created>(json)?.metadata.creation_timestamp;
            let row: Value = json!([object.name(), created]);
            cells = Some(Cells { columns: Column::defaults(), json: row.to_string().into(), conditions: Vec::new() });
        }
        Ok(Self { object, cells })
    }

    pub fn from_row(labeller: &Labeller, columns: Option<&Arc<[Column]>>, json: &[u8]) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Row<'a> {
            #[serde(borrow)]
            cells: &'a RawValue,
            object: &'a RawValue,
            conditions: Option<&'a RawValue>,
        }
        let row: Row = serde_json::from_slice(json)?;
        let columns = columns.ok_or(Failure::Malformed("a Table has rows before its columns"))?.clone();
        // A `Vec` of nothing takes no memory, however many cells there are.
        if serde_json::from_str::<Vec<serde::de::IgnoredAny>>(row.cells.get())?.len() > MAX_COLUMNS {
            return Err(Failure::TooLarge("a row has more than 64 cells"));
        }
        let mut cells = Cells { columns, json: Vec::new(), conditions: Vec::new() };
        write_on_one_line(&mut cells.json, row.cells);
        row.conditions.inspect(|conditions| write_on_one_line(&mut cells.conditions, conditions));
        Ok(Self { object: labeller.label(row.object.get().as_bytes())?, cells: Some(cells) })
    }

    pub fn size(&self) -> usize {
        let cells = self.cells.as_ref().map_or(0, |cells| cells.json.len() + cells.conditions.len());
        self.object.json().len() + self.object.key.len() + cells + ITEM_OVERHEAD
    }
}

/// The answer to a get, or the object of a watch event. Only the first Table of a watch has `columns`.
pub fn single_item(labeller: &Labeller, columns: &mut Option<Arc<[Column]>>, json: &[u8]) -> Result<Item, Failure> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Table<'a> {
        api_version: Option<String>,
        #[serde(borrow)]
        column_definitions: Option<&'a RawValue>,
        rows: Option<&'a RawValue>,
    }
    if let Format::Table(_) = labeller.read.format {
        let table: Table = serde_json::from_slice(json)?;
        if table.api_version.is_some_and(|version| version.starts_with("meta.k8s.io/")) {
            let given = table.column_definitions.map(|json| Column::parse_all(json.get().as_bytes())).transpose()?;
            *columns = given.filter(|given| !given.is_empty()).or(columns.take());
            let [row]: [&RawValue; 1] = serde_json::from_str(table.rows.map_or("", RawValue::get))?;
            return Item::from_row(labeller, columns.as_ref(), row.get().as_bytes());
        }
    }
    let item = Item::from_object(labeller, json)?;
    if item.object.kind.is_empty() { Err(Failure::Malformed("an object has no kind")) } else { Ok(item) }
}
