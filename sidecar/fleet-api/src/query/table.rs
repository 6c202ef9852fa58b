//! Writes merged Tables. The first column is the cluster, and the other cells are matched by column name.

use serde_json::value::RawValue;
use spokegate_types::names::ClusterName;

use super::{
    answer::{Column, Item},
    request::{Format, Read, RowObject},
    response::write_string,
};

/// Four times what one cluster may have, so that one cannot crowd out the columns of the others.
const MAX_COLUMNS: usize = 256;

/// The columns of all clusters, in the order in which they were first seen.
#[derive(Default)]
pub struct Columns(Vec<Column>);

impl Columns {
    /// Whether any was new.
    pub fn add(&mut self, columns: &[Column]) -> bool {
        let before = self.0.len();
        for column in columns {
            if let Some(index) = self.0.iter().position(|known| known.name == column.name) {
                // No cluster can hide a column that another shows.
                self.0[index].priority = self.0[index].priority.min(column.priority).max(0);
            } else if self.0.len() < MAX_COLUMNS {
                self.0.push(column.clone());
            }
        }
        self.0.len() > before
    }

    /// The field `columnDefinitions`, and a comma.
    pub fn write(&self, out: &mut Vec<u8>) {
        let cluster = Column::new("Cluster", "string", "", "The cluster that has the object.");
        out.extend_from_slice(b"\"columnDefinitions\":");
        // Strings and numbers cannot fail to be written to a `Vec`.
        _ = serde_json::to_writer(&mut *out, &[&cluster].into_iter().chain(&self.0).collect::<Vec<_>>());
        out.push(b',');
    }

    /// `object` is the item's, as the answer shows it.
    pub fn write_row(&self, out: &mut Vec<u8>, read: &Read, cluster: &ClusterName, item: &Item, object: &[u8]) {
        out.extend_from_slice(b"{\"cells\":[");
        write_string(out, cluster.as_str());
        if let Some(cells) = &item.cells {
            let values: Vec<&RawValue> = serde_json::from_slice(&cells.json).unwrap_or_default();
            for column in &self.0 {
                let index = cells.columns.iter().position(|own| own.name == column.name);
                out.push(b',');
                out.extend_from_slice(
                    index.and_then(|index| values.get(index)).map_or("null", |it| it.get()).as_bytes(),
                );
            }
        }
        out.push(b']');
        if let Some(cells) = item.cells.as_ref().filter(|cells| !cells.conditions.is_empty()) {
            out.extend_from_slice(b",\"conditions\":");
            out.extend_from_slice(&cells.conditions);
        }
        out.extend_from_slice(b",\"object\":");
        out.extend_from_slice(if read.format == Format::Table(RowObject::None) { b"null" } else { object });
        out.push(b'}');
    }
}

/// Opens the Table of a get or of a watch event, up to its first row.
pub fn open_single(out: &mut Vec<u8>, read: &Read, version: &str, columns: Option<&Columns>) {
    out.extend_from_slice(b"{\"kind\":\"Table\",\"apiVersion\":");
    write_string(out, read.meta_version);
    out.extend_from_slice(b",\"metadata\":{\"resourceVersion\":");
    write_string(out, version);
    out.extend_from_slice(b"},");
    columns.inspect(|columns| columns.write(out));
    out.extend_from_slice(b"\"rows\":[");
}
