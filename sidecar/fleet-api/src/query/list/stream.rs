//! A list without `limit`. Once every cluster has begun to answer, their objects are streamed one cluster at a time.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use http::Response;
use spokegate_types::names::ClusterName;
use tokio::sync::{Mutex, watch};

use super::{
    chunk::{Need, Source, Start},
    first_chunks::{ChunkRequest, FirstChunks, PREFETCH_BYTES, first_limit},
    lister::Lister,
    plan,
    token::Token,
    writer::ListWriter,
};
use crate::{
    clusters::{Body, BoxError, Cluster},
    query::{
        failure::Failure,
        fan_out::Query,
        quota::Budget,
        request::Read,
        resource_version::{Members, Position},
        response::{self, JSON, Output, Status},
        table::Columns,
    },
};

/// How many clusters read ahead of the one that is being sent.
const WINDOW: usize = 16;
const FRAME_BYTES: usize = 64 * 1024;

pub async fn serve(
    query: Arc<Query>,
    read: Arc<Read>,
    targets: &[Cluster],
    token: Option<Token>,
) -> Result<Response<Body>, Status> {
    let limit = first_limit(targets.len());
    let requests: Vec<ChunkRequest> = match &token {
        None => targets
            .iter()
            .map(|cluster| ChunkRequest { cluster: cluster.clone(), start: Start::Latest, limit })
            .collect(),
        Some(token) => {
            let pending = plan::pending(targets, token).into_iter();
            pending.map(|pending| ChunkRequest { cluster: pending.cluster, start: pending.start, limit }).collect()
        }
    };
    let earlier_kind = token.as_ref().map(|token| token.kind.as_str());
    let FirstChunks { chunks, outcomes, kind, columns } =
        FirstChunks::run(&query, &read, &requests, Need::Nothing, earlier_kind).await;
    plan::check_not_expired(&requests, &outcomes)?;
    outcomes.check(query.on_failure)?;
    let warning = plan::join(outcomes.warning(), token.as_ref().and_then(|token| plan::departed(targets, token)));

    let members = Members::of(targets.iter().map(|cluster| &cluster.name));
    let mut listers = Vec::new();
    for (ChunkRequest { cluster, start, .. }, chunk) in requests.into_iter().zip(chunks) {
        let lister = chunk.map(|chunk| Lister::new(Source::new(&query, &read, &cluster), start, Some(chunk)));
        listers.push((cluster.name, lister));
    }
    let list = List { read, columns, kind, members, earlier_version: token.map(|token| token.version) };
    let budget = query.quota.prefetch.at_most(PREFETCH_BYTES);
    Ok(response::ok(JSON, response::streamed(|output| list.send(listers, budget, output)), warning))
}

struct List {
    read: Arc<Read>,
    columns: Columns,
    kind: Option<String>,
    members: Members,
    /// That of the first page, if the list continues one.
    earlier_version: Option<String>,
}

/// What has been written so far.
struct Progress {
    out: Vec<u8>,
    written: usize,
    kind: Option<String>,
    positions: Vec<Position>,
}

enum Abort {
    Cluster(ClusterName, Failure),
    Caller(BoxError),
}

struct Sender<'a> {
    read: &'a Read,
    writer: ListWriter<'a>,
    output: &'a Output,
    budget: Budget,
    progress: Mutex<Progress>,
    /// The index of the cluster that may write.
    turn: watch::Sender<usize>,
}

impl List {
    async fn send(
        self,
        listers: Vec<(ClusterName, Option<Lister>)>,
        budget: Budget,
        output: Output,
    ) -> Result<(), BoxError> {
        let mut out = Vec::new();
        let writer = ListWriter::open(&mut out, &self.read, &self.columns);
        let progress = Mutex::new(Progress { out, written: 0, kind: self.kind, positions: Vec::new() });
        let sender =
            Sender { read: &self.read, writer, output: &output, budget, progress, turn: watch::Sender::new(0) };
        let clusters = stream::iter(listers).enumerate().map(Ok).boxed();
        let sent =
            clusters.try_for_each_concurrent(WINDOW, |(index, (name, lister))| sender.cluster(index, name, lister));
        let sent = sent.await;

        let Progress { mut out, kind, positions, .. } = sender.progress.into_inner();
        match sent {
            Ok(()) => {
                let version = self.earlier_version.unwrap_or_else(|| self.members.encode(positions.iter()));
                sender.writer.close(&mut out, &kind.unwrap_or_default(), &version, None);
                output.send(out).await
            }
            Err(Abort::Caller(error)) => Err(error),
            Err(Abort::Cluster(cluster, failure)) => {
                tracing::warn!(%cluster, %failure, "a fleet list was aborted");
                // No longer JSON, so a program that overlooks the reset fails too, and a person sees why.
                let message = format!("spokegate: the list is incomplete: {cluster} ({})", failure.cause());
                out.extend_from_slice(format!("\n{message}\n").as_bytes());
                output.send(out).await?;
                Err(message.into())
            }
        }
    }
}

impl Sender<'_> {
    async fn cluster(&self, index: usize, name: ClusterName, mut lister: Option<Lister>) -> Result<(), Abort> {
        let failed = |failure| Abort::Cluster(name.clone(), failure);
        let has_turn = *self.turn.borrow() == index;
        if let Some(lister) = lister.as_mut().filter(|_| !has_turn) {
            lister.prefetch(&self.budget).await.map_err(failed)?;
        }
        _ = self.turn.subscribe().wait_for(|turn| *turn == index).await.is_ok();

        let progress = &mut *self.progress.lock().await;
        let mut position = Position::Absent;
        if let Some(mut lister) = lister {
            while let Some(item) = lister.next().await.map_err(failed)? {
                self.writer.item(&mut progress.out, &mut progress.written, &name, &item);
                if progress.out.len() >= FRAME_BYTES {
                    let frame = std::mem::replace(&mut progress.out, Vec::with_capacity(FRAME_BYTES + FRAME_BYTES / 4));
                    self.output.send(frame).await.map_err(Abort::Caller)?;
                }
            }
            let kind = lister.kind.unwrap_or_default();
            if self.read.list_kind().is_none() && *progress.kind.get_or_insert_with(|| kind.clone()) != kind {
                return Err(failed(Failure::Malformed("its list is of another kind")));
            }
            position = Position::At(lister.version.unwrap_or_default());
        }
        progress.positions.push(position);
        self.turn.send_replace(index + 1);
        Ok(())
    }
}
