//! Moves the spool's records and hub events to the store.

use std::{
    io,
    sync::{Arc, Mutex},
    time::SystemTime,
};

use futures::{StreamExt, TryStreamExt, stream};
use prometheus_client::metrics::counter::Counter;
use serde_json::json;

use super::{
    dir::SpoolDir,
    events::EventQueue,
    reader::{Pending, Reader},
};
use crate::{
    HubEvent,
    disk::blocking,
    layout::{DROPPED, compress},
    store::{CONCURRENT_UPLOADS, Store, UploadError},
};

#[derive(Clone, Default)]
pub struct Counters {
    pub stored: Counter,
    pub damaged: Counter,
    pub dropped: Counter,
}

pub struct Uploader {
    store: Store,
    reader: Arc<Mutex<Reader>>,
    events: EventQueue,
    counters: Counters,
    uploading: tokio::sync::Mutex<()>,
}

impl Uploader {
    pub fn open(dir: &SpoolDir, store: Store, counters: Counters) -> io::Result<Self> {
        let (reader, events) = (Arc::new(Mutex::new(Reader::open(dir.clone())?)), EventQueue::open(dir)?);
        Ok(Self { store, reader, events, counters, uploading: tokio::sync::Mutex::new(()) })
    }

    /// Uploads every whole record that the spool holds now. It may be cancelled or fail at any point.
    pub async fn upload(&self) -> Result<(), UploadError> {
        let _uploading = self.uploading.lock().await;
        let (records, events) =
            tokio::join!(self.upload_records(), self.events.upload(&self.store, &self.counters.stored));
        records.and(events)
    }

    async fn upload_records(&self) -> Result<(), UploadError> {
        let next = |reader: &mut Reader| {
            let Some(mut pending) = reader.pending()? else { return Ok(None) };
            let (name, hours) = (pending.name.to_string(), std::mem::take(&mut pending.batch.lines).into_iter());
            let objects = hours.map(|(hour, lines)| Ok((hour.batch(&name), compress(&lines)?)));
            Ok(Some((objects.collect::<io::Result<Vec<_>>>()?, pending)))
        };
        while let Some((objects, Pending { batch, is_last, .. })) = self.with_reader(next).await? {
            let create = |(path, bytes)| async move { self.store.create(&path, bytes).await };
            stream::iter(objects).map(Ok).try_for_each_concurrent(CONCURRENT_UPLOADS, create).await?;
            let (records, damaged) = (batch.records, batch.damaged);
            self.with_reader(|reader| reader.finish(batch)).await?;
            self.counters.stored.inc_by(records);
            self.counters.damaged.inc_by(damaged);
            if is_last {
                break;
            }
        }
        Ok(())
    }

    /// Drops the newest records beyond `bound` bytes, and leaves a record of their number.
    pub async fn drop_beyond(&self, bound: u64) -> io::Result<()> {
        let (events, counter) = (self.events.clone(), self.counters.dropped.clone());
        self.with_reader(move |reader| {
            let records = reader.drop_beyond(bound)?;
            if records == 0 {
                return Ok(());
            }
            counter.inc_by(records);
            tracing::warn!(records, "dropped audit records, as the spool is full");
            let event = HubEvent::new(DROPPED, &[&rand::random::<u128>().to_string()]);
            events.add(&event.with(json!({"records": records})), SystemTime::now())
        })
        .await
    }

    async fn with_reader<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Reader) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let reader = self.reader.clone();
        // Its state on disk is sound after any step, so a panic leaves nothing to repair.
        blocking(move || work(&mut reader.lock().unwrap_or_else(|poisoned| poisoned.into_inner()))).await
    }
}
