//! Hands the objects of recordings to the outbox, which uploads them.

use std::{io, sync::Arc, time::Duration};

use object_store::path::Path;
use serde::Serialize;
use spokegate_api::recording::{RecordingEnd, RecordingId, RecordingStart};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    task::spawn_blocking,
    time::{Instant, timeout_at},
};

use super::paths;
use crate::{Outbox, OutboxError};

/// Each takes a thread and a compressor's memory.
const CONCURRENT_WRITES: usize = 8;
/// A disk that takes longer counts as broken.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// The fastest, since a session waits for it.
const ZSTD_LEVEL: i32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum SpoolError {
    #[error("the audit spool is full")]
    Full,
    #[error("the audit spool cannot be written: {0}")]
    Io(#[from] io::Error),
    #[error("the audit spool's disk does not answer")]
    Timeout,
    /// Unlike after a timeout, the write has not begun.
    #[error("the audit spool's disk is too slow")]
    Busy,
}

impl From<OutboxError> for SpoolError {
    fn from(error: OutboxError) -> Self {
        match error {
            OutboxError::Full => Self::Full,
            OutboxError::Io(error) => Self::Io(error),
        }
    }
}

/// Whether a full spool refuses an object.
#[derive(Clone, Copy, PartialEq)]
pub enum Bound {
    Keep,
    Exceed,
}

#[derive(Clone)]
pub struct RecordingSpool {
    outbox: Outbox,
    writes: Arc<Semaphore>,
}

impl RecordingSpool {
    pub fn new(outbox: Outbox) -> Self {
        Self { outbox, writes: Arc::new(Semaphore::new(CONCURRENT_WRITES)) }
    }

    pub fn is_full(&self) -> bool {
        self.outbox.is_full()
    }

    /// Whether an object could be written now.
    pub async fn probe(&self) -> Result<(), SpoolError> {
        self.limited(async { Ok(self.outbox.probe().await?) }).await
    }

    pub async fn put_start(&self, start: &RecordingStart, bound: Bound) -> Result<(), SpoolError> {
        self.limited(self.put(paths::start(start.id), json_line(start), bound)).await
    }

    pub async fn put_part(&self, id: RecordingId, number: u32, lines: Vec<u8>, bound: Bound) -> Result<(), SpoolError> {
        let (_permit, deadline) = self.permit().await?;
        // Outside the timeout, which must mean that the write has begun.
        let compressing = spawn_blocking(move || zstd::bulk::compress(&lines, ZSTD_LEVEL));
        let write = self.put(paths::part(id, number), compressing.await.map_err(io::Error::other)??, bound);
        timeout_at(deadline, write).await.map_err(|_| SpoolError::Timeout)?
    }

    pub async fn put_end(&self, end: &RecordingEnd) -> Result<(), SpoolError> {
        self.limited(self.put(paths::end(end.id), json_line(end), Bound::Exceed)).await
    }

    async fn put(&self, path: String, bytes: Vec<u8>, bound: Bound) -> Result<(), SpoolError> {
        let path = Path::from(path);
        Ok(match bound {
            Bound::Keep => self.outbox.put(&path, bytes.into()).await,
            Bound::Exceed => self.outbox.put_past_bound(&path, bytes.into()).await,
        }?)
    }

    async fn limited(&self, write: impl Future<Output = Result<(), SpoolError>>) -> Result<(), SpoolError> {
        let (_permit, deadline) = self.permit().await?;
        timeout_at(deadline, write).await.map_err(|_| SpoolError::Timeout)?
    }

    /// With the deadline of the write that it permits.
    async fn permit(&self) -> Result<(SemaphorePermit<'_>, Instant), SpoolError> {
        let deadline = Instant::now() + WRITE_TIMEOUT;
        let permit = timeout_at(deadline, self.writes.acquire()).await.map_err(|_| SpoolError::Busy)?;
        Ok((permit.map_err(io::Error::other)?, deadline))
    }
}

fn json_line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("it has no map, and its time has four digits for the year");
    line.push(b'\n');
    line
}
