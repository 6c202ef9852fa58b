//! Streams a read of the store as JSON lines, of which the last says what is missing.

use std::{error::Error, time::Duration};

use http::Response;
use spokegate_api::search::{SearchEnd, SearchLine};
use spokegate_audit::read::{Found, ReadError};
use spokegate_supervisor::spawn_isolated;
use spokegate_types::names::ClusterName;
use tokio::{
    sync::mpsc,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{scope::Scope, slots::Slot};
use crate::{
    clusters::{Body, BoxError},
    inner_client::InnerClient,
    query::response::{self, Output},
};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// How long a read goes on after its caller has lost the right, beyond the filter's cache.
const REVIEW_INTERVAL: Duration = Duration::from_secs(10);
/// A caller who reads nothing for this long, as in a pager, loses the answer and frees the slot.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const CHUNK_BYTES: usize = 64 * 1024;
/// Further ones are counted.
const MAX_NAMED_GAPS: usize = 5;

/// A read that is authorized, and has its turn.
pub struct Reader {
    pub client: InnerClient,
    pub scope: Scope,
    /// For the last line.
    pub only_clusters: Option<Vec<ClusterName>>,
    pub slot: Slot,
}

impl Reader {
    pub fn respond<F>(self, read: impl FnOnce(mpsc::Sender<Found>) -> F) -> Response<Body>
    where
        F: Future<Output = Result<(), ReadError>> + Send + 'static,
    {
        let (sender, found) = mpsc::channel(1);
        let read = AbortOnDropHandle::new(spawn_isolated(read(sender)));
        response::ok("application/jsonl", response::streamed(|output| self.write(read, found, output)), None)
    }

    async fn write(
        self,
        read: AbortOnDropHandle<Result<(), ReadError>>,
        mut found: mpsc::Receiver<Found>,
        output: Output,
    ) -> Result<(), BoxError> {
        let Self { client, scope, only_clusters, slot: _slot } = self;
        let (mut end, mut gaps) = (SearchEnd { only_clusters, ..SearchEnd::default() }, 0_usize);
        let (mut reviewed_at, mut sent_at) = (Instant::now(), Instant::now());
        let failure = loop {
            let next = timeout(HEARTBEAT_INTERVAL, found.recv()).await;
            if reviewed_at.elapsed() >= REVIEW_INTERVAL {
                if scope.is_revoked(&client).await {
                    break Some("you have lost the right to read this".into());
                }
                reviewed_at = Instant::now();
            }
            match next {
                Ok(Some(Found::Lines(lines))) => send_items(&lines, &output).await?,
                Ok(Some(Found::Gap(gap))) => {
                    gaps += 1;
                    end.incomplete.extend((gaps <= MAX_NAMED_GAPS).then_some(gap));
                }
                Ok(Some(Found::Warning(warning))) => end.warnings.push(warning),
                Ok(None) => break read.await.unwrap_or(Err(ReadError::Interrupted)).err().map(|it| describe(&it)),
                Err(_) => {}
            }
            if sent_at.elapsed() >= HEARTBEAT_INTERVAL {
                send(&output, line(SearchLine::Heartbeat {})?).await?;
                sent_at = Instant::now();
            }
        };
        let unnamed = gaps.saturating_sub(MAX_NAMED_GAPS);
        end.incomplete.extend((unnamed > 0).then(|| format!("{unnamed} more objects are unreadable")));
        end.incomplete.extend(failure);
        send(&output, line(SearchLine::End(end))?).await
    }
}

/// Logs what the caller is not told.
pub fn describe(error: &ReadError) -> String {
    if let Some(cause) = error.source() {
        tracing::warn!(%cause, "cannot read the audit store");
    }
    error.to_string()
}

fn line(line: SearchLine<()>) -> serde_json::Result<Vec<u8>> {
    serde_json::to_string(&line).map(|json| (json + "\n").into())
}

/// Each line as a [`SearchLine::Item`], without parsing it again.
async fn send_items(lines: &[u8], output: &Output) -> Result<(), BoxError> {
    let mut chunk = Vec::new();
    for item in lines.split(|byte| *byte == b'\n').filter(|item| !item.is_empty()) {
        [b"{\"item\":", item, b"}\n"].iter().for_each(|part| chunk.extend_from_slice(part));
        if chunk.len() >= CHUNK_BYTES {
            send(output, std::mem::take(&mut chunk)).await?;
        }
    }
    if chunk.is_empty() { Ok(()) } else { send(output, chunk).await }
}

async fn send(output: &Output, bytes: Vec<u8>) -> Result<(), BoxError> {
    timeout(STALL_TIMEOUT, output.send(bytes)).await?
}
