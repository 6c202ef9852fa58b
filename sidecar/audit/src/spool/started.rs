//! The requests whose `start` record is in the store, and whose `end` is not. Envoy logs a start for each attempt at a
//! request, so a later batch may hold another, also after a restart.

use std::{collections::HashSet, fs, io, path::PathBuf};

use super::batch::Batch;
use crate::disk;

/// Past this the oldest are forgotten. They have had their response, or their Envoy was killed.
pub(super) const MAX_REQUESTS: usize = 10_000;

pub struct StartedRequests {
    path: PathBuf,
    /// The oldest first.
    ids: Vec<String>,
}

impl StartedRequests {
    /// A failure of this file stops no upload, since at worst it doubles a start.
    pub fn open(path: PathBuf) -> Self {
        let read =
            || disk::if_found(fs::read(&path))?.map_or(Ok(Vec::new()), |json| Ok(serde_json::from_slice(&json)?));
        let ids = read().unwrap_or_else(|error: io::Error| {
            tracing::warn!(%error, "cannot read {}", path.display());
            Vec::new()
        });
        Self { path, ids }
    }

    pub fn ids(&self) -> HashSet<&str> {
        self.ids.iter().map(String::as_str).collect()
    }

    /// For a batch that the store has, before the cursor passes it. The file keeps the requests that ended in it, since
    /// after a crash it is read again.
    pub fn update(&mut self, Batch { started, ended, .. }: Batch) {
        let known = self.ids.len();
        self.ids.extend(started.into_iter().filter(|id| !ended.contains(id)));
        if self.ids.len() > known
            && let Err(error) = self.save()
        {
            tracing::warn!(%error, "cannot write {}", self.path.display());
        }
        self.ids.retain(|id| !ended.contains(id));
        self.ids.drain(..self.ids.len().saturating_sub(MAX_REQUESTS));
    }

    fn save(&self) -> io::Result<()> {
        disk::write(&self.path, &[&serde_json::to_vec(&self.ids)?])
    }
}
