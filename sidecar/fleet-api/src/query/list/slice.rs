//! Cuts one page from a cluster's answer that is too large for one, or that ignores `limit`.

use std::collections::BTreeMap;

use super::chunk::{Chunk, Source, Start, TOO_MANY_OBJECTS};
use crate::query::failure::Failure;

/// A chunk that has its items, and fits a page.
pub async fn fetch_slice(source: &Source, start: &Start, mut limit: usize) -> Result<Chunk, Failure> {
    let limits = &source.query.limits;
    loop {
        let mut reader = source.open(start, limit, limits.cluster_bytes).await?;
        // The least keys that fit, whatever order they come in. Every key that was dropped is at least `dropped`.
        let (mut kept, mut dropped) = (BTreeMap::new(), None::<String>);
        let (mut seen, mut bytes, mut memory) = (0, 0, source.query.quota.buffers.empty());
        while let Some(item) = reader.next().await? {
            seen += 1;
            if seen > limits.cluster_objects {
                return Err(TOO_MANY_OBJECTS);
            }
            if !start.includes(&item) || dropped.as_ref().is_some_and(|dropped| item.object.key >= *dropped) {
                continue;
            }
            bytes += item.size();
            bytes -= kept.insert(item.object.key.clone(), item).map_or(0, |duplicate| duplicate.size());
            while kept.len() > limit || (bytes > limits.page_bytes && kept.len() > 1) {
                if let Some((key, item)) = kept.pop_last() {
                    bytes -= item.size();
                    dropped = Some(key);
                }
            }
            memory.resize(bytes)?;
        }
        let mut next = start.next(&reader.head)?;
        if dropped.is_some() {
            if next.is_none() && !matches!(start, Start::Continue(_)) {
                next = kept.keys().next_back().cloned().map(Start::After);
            } else if kept.len() < limit {
                limit = kept.len();
                continue;
            } else {
                return Err(Failure::Malformed("it pages, but ignores the limit"));
            }
        }
        let (count, items) = (kept.len(), Some(kept.into_values().collect()));
        return Ok(Chunk { head: reader.head, items, count, next, memory });
    }
}
