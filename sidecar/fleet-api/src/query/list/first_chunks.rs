//! The first request to each cluster of a list, all at once. Their outcomes decide the status and the warning.

use std::{collections::BTreeMap, sync::Arc};

use futures::StreamExt;
use http::StatusCode;

use super::chunk::{Chunk, Need, Source, Start};
use crate::{
    clusters::Cluster,
    query::{
        discovery::built_in_kind, failure::Failure, fan_out::Query, limits::MIB, outcomes::Outcomes, request::Read,
        table::Columns,
    },
};

/// What one round of requests may keep in memory.
pub const PREFETCH_BYTES: usize = 16 * MIB;

/// The `limit` of each first request of an unpaged list. Small lists are then complete, and large ones mostly fit.
pub fn first_limit(clusters: usize) -> usize {
    (10_000 / clusters.max(1)).clamp(25, 500)
}

pub struct ChunkRequest {
    pub cluster: Cluster,
    pub start: Start,
    pub limit: usize,
}

pub struct FirstChunks {
    /// One for each [`ChunkRequest`], unless that cluster is left out or lacks the resource.
    pub chunks: Vec<Option<Chunk>>,
    pub outcomes: Outcomes,
    /// Of the merged list.
    pub kind: Option<String>,
    pub columns: Columns,
}

impl FirstChunks {
    /// `earlier_kind` is that of the list's first page, if this is a later one.
    pub async fn run(
        query: &Arc<Query>,
        read: &Arc<Read>,
        requests: &[ChunkRequest],
        need: Need,
        earlier_kind: Option<&str>,
    ) -> Self {
        let mut outcomes = if earlier_kind.is_some() { Outcomes::continued() } else { Outcomes::default() };
        let mut chunks: Vec<Option<Chunk>> = requests.iter().map(|_| None).collect();
        let budget = &query.quota.prefetch.at_most(PREFETCH_BYTES);
        let mut results = query.each(requests.len(), |index| async move {
            let ChunkRequest { cluster, start, limit } = &requests[index];
            match Source::new(query, read, cluster).fetch(start, *limit, budget, need).await {
                // An earlier page has found objects there.
                Err(Failure::NotFound(text)) if *start != Start::Latest => {
                    Err(Failure::Status(StatusCode::NOT_FOUND, text))
                }
                result => result,
            }
        });
        while let Some((index, result)) = results.next().await {
            chunks[index] = outcomes.record(&requests[index].cluster.name, result);
        }

        let kinds = chunks.iter().flatten().filter_map(|chunk| chunk.head.kind.as_deref());
        let kind = earlier_kind.map(Into::into).or_else(|| agreed_kind(read, kinds));
        let mut columns = Columns::default();
        for (request, chunk) in requests.iter().zip(&mut chunks) {
            let differs = |chunk: &mut Chunk| chunk.head.kind.is_some() && chunk.head.kind != kind;
            if read.list_kind().is_none() && chunk.take_if(differs).is_some() {
                outcomes.retract(&request.cluster.name, Failure::Malformed("its list is of another kind"));
            }
            columns.add(chunk.as_ref().and_then(|chunk| chunk.head.columns.as_deref()).unwrap_or_default());
        }
        Self { chunks, outcomes, kind, columns }
    }
}

/// The kind of the list: what Kubernetes calls it, or else what most clusters do.
pub fn agreed_kind<'a>(read: &Read, kinds: impl Iterator<Item = &'a str>) -> Option<String> {
    let built_in = || built_in_kind(&read.path.group, &read.path.plural).map(|kind| format!("{kind}List"));
    read.list_kind().map(Into::into).or_else(built_in).or_else(|| {
        let mut votes = BTreeMap::<&str, usize>::new();
        kinds.for_each(|kind| *votes.entry(kind).or_default() += 1);
        votes.into_iter().max_by_key(|(_, votes)| *votes).map(|(kind, _)| kind.into())
    })
}
