//! One page of a list. It is gathered before it is sent, so its status and warning tell of all its clusters.

use std::sync::Arc;

use http::Response;
use spokegate_types::names::ClusterName;

use super::{
    chunk::{Chunk, Need, Source, Start, TOO_MANY_OBJECTS},
    first_chunks::{ChunkRequest, FirstChunks},
    plan::{self, Pending},
    slice::fetch_slice,
    token::{Token, TokenKey},
    writer::ListWriter,
};
use crate::{
    clusters::{Body, Cluster},
    query::{
        failure::Failure,
        fan_out::Query,
        outcomes::Outcomes,
        request::{Format, Read},
        resource_version::{Members, Position},
        response::{self, JSON, Status},
    },
};

/// A cluster that has more than it sent, and does not say how much, is taken to have this many times as much.
const UNKNOWN_REST_FACTOR: usize = 4;

pub async fn serve(
    query: &Arc<Query>,
    read: &Arc<Read>,
    targets: &[Cluster],
    limit: usize,
    key: &TokenKey,
    token: Option<Token>,
) -> Result<Response<Body>, Status> {
    let is_first = token.is_none();
    let departed = token.as_ref().and_then(|token| plan::departed(targets, token));
    let (mut token, pending, requests, first) = match token {
        Some(token) => {
            let pending = plan::pending(targets, &token);
            let requests = plan::later_page(&pending, &token, limit);
            let first = FirstChunks::run(query, read, &requests, Need::Nothing, Some(&token.kind)).await;
            (token, pending, requests, first)
        }
        None => {
            let requests = plan::first_page(targets, limit);
            let first = FirstChunks::run(query, read, &requests, Need::KindAndVersion, None).await;
            let (token, pending) = first_token(targets, &first);
            (token, pending, requests, first)
        }
    };
    let FirstChunks { chunks, mut outcomes, columns, .. } = first;
    check(query, &requests, &outcomes)?;
    for (pending, chunk) in pending.iter().zip(&chunks) {
        set_estimate(&mut token, pending, chunk.as_ref().map_or(0, |chunk| chunk.count + rest_of(chunk, limit)));
    }

    let mut page = Page { query, read, limit, room: limit, bytes: 0, chunks: Vec::new() };
    let next = page.fill(&pending, &requests, chunks, &mut token, &mut outcomes).await;
    check(query, &requests, &outcomes)?;
    // If the pages of a Table had different versions, `kubectl get --watch` would print each row again.
    if is_first || !matches!(read.format, Format::Table(_)) {
        plan::revise_version(targets, &mut token, &outcomes);
    }

    let (mut out, mut written) = (Vec::with_capacity(page.bytes), 0);
    let writer = ListWriter::open(&mut out, read, &columns);
    for (cluster, chunk) in page.chunks {
        chunk.items.iter().flatten().for_each(|item| writer.item(&mut out, &mut written, &cluster, item));
    }
    let continue_token = next.map(|Next { index, start, asked }| {
        token.continue_at(pending[index].cluster.name.as_str(), start, asked);
        key.seal(&token)
    });
    writer.close(&mut out, &token.kind, &token.version, continue_token.as_deref());
    Ok(response::ok(JSON, response::gathered(out, &query.quota.buffers)?, plan::join(outcomes.warning(), departed)))
}

fn check(query: &Query, requests: &[ChunkRequest], outcomes: &Outcomes) -> Result<(), Status> {
    plan::check_not_expired(requests, outcomes)?;
    outcomes.check(query.on_failure)
}

fn first_token(targets: &[Cluster], first: &FirstChunks) -> (Token, Vec<Pending>) {
    let (mut positions, mut pending) = (Vec::new(), Vec::new());
    for (index, (cluster, chunk)) in targets.iter().zip(&first.chunks).enumerate() {
        let version = chunk.as_ref().and_then(|chunk| chunk.head.version.clone());
        let start = Start::at(version.as_deref().unwrap_or_default());
        pending.push(Pending { cluster: cluster.clone(), start, slot: Some(index) });
        positions.push(version.map_or(Position::Absent, Position::At));
    }
    let token = Token {
        version: Members::of(targets.iter().map(|cluster| &cluster.name)).encode(positions.iter()),
        kind: first.kind.clone().unwrap_or_default(),
        estimates: vec![0; targets.len()],
        ..Token::default()
    };
    (token, pending)
}

/// About how many objects follow those that were seen.
fn rest_of(chunk: &Chunk, limit: usize) -> usize {
    match (&chunk.items, &chunk.next, chunk.head.remaining) {
        (Some(_), None, _) => 0,
        (Some(_), Some(Start::Continue(_)), Some(remaining)) => remaining.clamp(1, u32::MAX.into()) as usize,
        (Some(_), Some(Start::Continue(_)), None) => chunk.count.max(1) * UNKNOWN_REST_FACTOR,
        _ => limit,
    }
}

fn set_estimate(token: &mut Token, cluster: &Pending, estimate: usize) {
    if let Some(slot) = cluster.slot {
        token.estimates[slot] = estimate.try_into().unwrap_or(u32::MAX);
    }
}

/// Where the next page begins.
struct Next {
    /// Among the pending clusters.
    index: usize,
    start: Option<Start>,
    asked: u64,
}

struct Page<'a> {
    query: &'a Arc<Query>,
    read: &'a Arc<Read>,
    limit: usize,
    room: usize,
    bytes: usize,
    chunks: Vec<(ClusterName, Chunk)>,
}

impl Page<'_> {
    /// Takes whole chunks in order, until one does not fit or its cluster has more.
    async fn fill(
        &mut self,
        pending: &[Pending],
        requests: &[ChunkRequest],
        chunks: Vec<Option<Chunk>>,
        token: &mut Token,
        outcomes: &mut Outcomes,
    ) -> Option<Next> {
        let mut done = 0;
        for (index, chunk) in chunks.into_iter().enumerate() {
            done = index + 1;
            let (Some(chunk), Pending { cluster, start, .. }) = (chunk, &pending[index]) else { continue };
            let fits = self.fits(&chunk);
            if !fits && self.room < self.limit {
                // Only the first cluster can be half-listed, and that one finds the page empty.
                return Some(Next { index, start: None, asked: 0 });
            }
            let before = if cluster.name.as_str() == token.cluster { token.asked } else { 0 };
            let chunk = if fits { Ok(chunk) } else { self.slice(cluster, start, chunk).await };
            // An endless list of nearly empty pages ends too.
            let charge =
                |chunk: &Chunk| if fits { chunk.count.max(requests[index].limit.min(500)) } else { chunk.count };
            let asked = before.saturating_add(chunk.as_ref().map_or(0, charge) as u64);
            let is_endless = |chunk: &Chunk| chunk.next.is_some() && asked >= self.query.limits.cluster_objects;
            match chunk.and_then(|chunk| if is_endless(&chunk) { Err(TOO_MANY_OBJECTS) } else { Ok(chunk) }) {
                Err(failure) => outcomes.retract(&cluster.name, failure),
                Ok(mut chunk) => {
                    set_estimate(token, &pending[index], rest_of(&chunk, self.limit));
                    let start = chunk.next.take();
                    self.room -= chunk.items.as_ref().map_or(0, Vec::len);
                    self.bytes += chunk.memory.amount();
                    self.chunks.push((cluster.name.clone(), chunk));
                    if start.is_some() {
                        return Some(Next { index, start, asked });
                    }
                }
            }
            // A page waits for at most one more request.
            if !fits {
                break;
            }
        }
        let has_more = |&index: &usize| pending[index].slot.is_none_or(|slot| token.estimates[slot] > 0);
        (done..pending.len()).find(has_more).map(|index| Next { index, start: None, asked: 0 })
    }

    fn fits(&self, chunk: &Chunk) -> bool {
        let has_room = self.bytes + chunk.memory.amount() <= self.query.limits.page_bytes;
        has_room && chunk.items.as_ref().is_some_and(|items| items.len() <= self.room)
    }

    async fn slice(&self, cluster: &Cluster, start: &Start, too_large: Chunk) -> Result<Chunk, Failure> {
        drop(too_large);
        self.query.in_time(fetch_slice(&Source::new(self.query, self.read, cluster), start, self.limit)).await
    }
}
