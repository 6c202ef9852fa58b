//! Writes a merged list. As in a CRD's, `kind` and `metadata` come last, when they are known.

use spokegate_types::names::ClusterName;

use crate::query::{
    answer::Item,
    request::{Format, Read},
    response::write_string,
    table::Columns,
};

pub struct ListWriter<'a> {
    read: &'a Read,
    columns: &'a Columns,
}

impl<'a> ListWriter<'a> {
    pub fn open(out: &mut Vec<u8>, read: &'a Read, columns: &'a Columns) -> Self {
        out.extend_from_slice(b"{\"apiVersion\":");
        write_string(out, read.answer_version());
        out.push(b',');
        if let Format::Table(_) = read.format {
            columns.write(out);
            out.extend_from_slice(b"\"rows\":[");
        } else {
            out.extend_from_slice(b"\"items\":[");
        }
        Self { read, columns }
    }

    /// `written` counts the items so far.
    pub fn item(&self, out: &mut Vec<u8>, written: &mut usize, cluster: &ClusterName, item: &Item) {
        if *written > 0 {
            out.push(b',');
        }
        *written += 1;
        match item.cells {
            Some(_) => self.columns.write_row(out, self.read, cluster, item, item.object.json()),
            None => out.extend_from_slice(item.object.json()),
        }
    }

    pub fn close(&self, out: &mut Vec<u8>, kind: &str, version: &str, continue_token: Option<&str>) {
        out.extend_from_slice(b"],\"kind\":");
        write_string(out, kind);
        out.extend_from_slice(b",\"metadata\":{\"resourceVersion\":");
        write_string(out, version);
        if let Some(token) = continue_token {
            out.extend_from_slice(b",\"continue\":");
            write_string(out, token);
        }
        out.extend_from_slice(b"}}\n");
    }
}
