//! Writes the events of all clusters as one watch.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::json;
use spokegate_types::names::ClusterName;
use tokio::{
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval_at, sleep},
};

use super::follower::{Step, Update};
use crate::{
    clusters::BoxError,
    query::{
        answer::Item,
        request::{Format, Read},
        resource_version::{Members, Position},
        response::{Output, Status},
        table::{self, Columns},
    },
};

/// Each cluster sends a bookmark a minute. The caller gets one for all of them.
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(15);

pub struct Merger {
    read: Arc<Read>,
    positions: BTreeMap<ClusterName, Position>,
    members: Members,
    /// Of the objects, for bookmarks.
    kind: Option<String>,
    columns: Columns,
    allow_bookmarks: bool,
    /// Whether a position has changed since the last event.
    has_moved: bool,
    /// Whether the caller waits for the bookmark that ends `sendInitialEvents`.
    owes_initial_end: bool,
}

impl Merger {
    pub fn new(
        read: Arc<Read>,
        positions: BTreeMap<ClusterName, Position>,
        kind: Option<String>,
        allow_bookmarks: bool,
        owes_initial_end: bool,
    ) -> Self {
        let (members, columns) = (Members::of(positions.keys()), Columns::default());
        Self { read, positions, members, kind, columns, allow_bookmarks, has_moved: false, owes_initial_end }
    }

    pub async fn run(
        mut self,
        mut updates: mpsc::Receiver<Update>,
        timeout: Duration,
        output: Output,
    ) -> Result<(), BoxError> {
        let mut end = std::pin::pin!(sleep(timeout));
        let mut ticks = interval_at(Instant::now() + BOOKMARK_INTERVAL, BOOKMARK_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_last = false;
        let mut out = Vec::new();
        loop {
            if self.owes_initial_end && !self.positions.values().any(|it| matches!(it, Position::Listing { .. })) {
                self.write_bookmark(&mut out, json!({"k8s.io/initial-events-end": "true"}));
                self.owes_initial_end = false;
            }
            if !out.is_empty() {
                output.send(std::mem::take(&mut out)).await?;
            }
            if is_last {
                return Ok(());
            }
            tokio::select! {
                biased;
                () = &mut end => {
                    self.write_progress(&mut out);
                    is_last = true;
                }
                _ = ticks.tick() => self.write_progress(&mut out),
                update = updates.recv() => match update.ok_or("the followers of a watch have ended")? {
                    Update::Moved(cluster, position, step) => self.apply(&mut out, cluster, position, step),
                    Update::End(status) => {
                        out = error_event(&status);
                        (is_last, self.owes_initial_end) = (true, false);
                    }
                },
            }
        }
    }

    fn apply(&mut self, out: &mut Vec<u8>, cluster: ClusterName, position: Position, step: Step) {
        let before = self.positions.insert(cluster.clone(), position.clone());
        if before.is_none() {
            self.members = Members::of(self.positions.keys());
        }
        self.has_moved |= before != Some(position);
        match step {
            Step::Silent => {}
            Step::Bookmark { kind } => drop(self.kind.get_or_insert(kind)),
            Step::Change(change, item) => {
                self.kind.get_or_insert_with(|| item.object.kind.clone());
                self.write_change(out, change, &cluster, &item);
            }
        }
    }

    fn version(&mut self) -> String {
        self.has_moved = false;
        self.members.encode(self.positions.values())
    }

    fn write_change(&mut self, out: &mut Vec<u8>, change: &str, cluster: &ClusterName, item: &Item) {
        let version = self.version();
        out.extend_from_slice(format!("{{\"type\":\"{change}\",\"object\":").as_bytes());
        if let Some(cells) = &item.cells {
            let mut object = Vec::new();
            item.object.write_for_event(&mut object, &self.read.api_version, &version);
            // As from the API server, a Table has no columns if they are those of the last one.
            let are_new = self.columns.add(&cells.columns);
            table::open_single(out, &self.read, &version, are_new.then_some(&self.columns));
            self.columns.write_row(out, &self.read, cluster, item, &object);
            out.extend_from_slice(b"]}");
        } else {
            item.object.write_for_event(out, &self.read.api_version, &version);
        }
        out.extend_from_slice(b"}\n");
    }

    fn write_progress(&mut self, out: &mut Vec<u8>) {
        if self.allow_bookmarks && self.has_moved && !self.owes_initial_end && self.kind.is_some() {
            self.write_bookmark(out, json!({}));
        }
    }

    fn write_bookmark(&mut self, out: &mut Vec<u8>, annotations: serde_json::Value) {
        let metadata = json!({"resourceVersion": self.version(), "annotations": annotations});
        let mut object = json!({"kind": self.kind, "apiVersion": self.read.answer_version(), "metadata": metadata});
        if let Format::Table(_) = self.read.format {
            object["rows"] = json!([]);
        }
        out.extend_from_slice(format!("{{\"type\":\"BOOKMARK\",\"object\":{object}}}\n").as_bytes());
    }
}

pub fn error_event(status: &Status) -> Vec<u8> {
    format!("{{\"type\":\"ERROR\",\"object\":{}}}\n", status.json()).into()
}
