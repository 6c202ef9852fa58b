//! Turns a range of a segment into the lines of a batch. Equal input gives equal lines, so an upload can be repeated.

use std::collections::{BTreeMap, HashSet};

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::cursor::BatchName;
use crate::{
    event::json_line,
    layout::{DAMAGED, Hour, RECORD_START, timestamp},
};

/// What is kept of damaged lines, so that a range of garbage cannot make a large batch.
const MAX_FRAGMENTS: u64 = 100;
const MAX_FRAGMENT_BYTES: usize = 4096;

#[derive(Default)]
pub struct Batch {
    pub lines: BTreeMap<Hour, Vec<u8>>,
    pub records: u64,
    pub damaged: u64,
    /// The ids of its `start` records.
    pub started: HashSet<String>,
    /// The ids of its `end` records that follow a `start`.
    pub ended: HashSet<String>,
}

#[derive(Deserialize)]
struct Head<'a> {
    stage: &'a str,
    id: Option<&'a str>,
}

#[derive(Serialize)]
struct Damaged<'a> {
    time: String,
    stage: &'a str,
    id: String,
    fragment: &'a str,
}

impl Batch {
    /// `started` is of earlier batches. Envoy logs a start for each attempt at a request, and the first is kept.
    pub fn read(range: &[u8], name: BatchName, started: &HashSet<&str>) -> Self {
        let mut batch = Self::default();
        for (number, piece) in pieces(range).enumerate() {
            let own_id = || format!("{name}-{number}");
            let Some((hour, head)) = parse(piece) else {
                batch.add_damaged(piece, name, own_id());
                continue;
            };
            if let Some(id) = head.id {
                match (head.stage, started.contains(id) || batch.started.contains(id)) {
                    ("start", true) => continue,
                    ("start", false) => _ = batch.started.insert(id.into()),
                    ("end", true) => _ = batch.ended.insert(id.into()),
                    _ => {}
                }
            }
            let lines = batch.lines.entry(hour).or_default();
            if head.id.is_some() {
                lines.extend_from_slice(piece);
            } else {
                // The filter never saw this request.
                lines.extend_from_slice(&piece[..piece.len() - 1]);
                lines.extend_from_slice(format!(r#","id":"{}"}}"#, own_id()).as_bytes());
            }
            lines.push(b'\n');
            batch.records += 1;
        }
        batch
    }

    fn add_damaged(&mut self, piece: &[u8], name: BatchName, id: String) {
        self.damaged += 1;
        if self.damaged <= MAX_FRAGMENTS {
            let fragment = &String::from_utf8_lossy(&piece[..piece.len().min(MAX_FRAGMENT_BYTES)]);
            let record = Damaged { time: timestamp(name.time()), stage: DAMAGED, id, fragment };
            self.lines.entry(Hour::of(name.time())).or_default().extend(json_line(&record));
        }
    }
}

/// The lines, cut also where a record begins within one: after a crash, Envoy appends to a torn line.
fn pieces(range: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (record_start, mut rest) = (memmem::Finder::new(RECORD_START), range);
    std::iter::from_fn(move || {
        rest = &rest[rest.iter().position(|byte| *byte != b'\n')?..];
        let line = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
        let piece;
        (piece, rest) = rest.split_at(record_start.find(&line[1..]).map_or(line.len(), |at| at + 1));
        Some(piece)
    })
}

fn parse(piece: &[u8]) -> Option<(Hour, Head<'_>)> {
    let text = str::from_utf8(piece).ok().filter(|text| text.ends_with('}'))?;
    Some((Hour::of_record(piece)?, serde_json::from_str(text).ok()?))
}
