//! Hub events on their way to the store. Every replica records each event that it sees, and the store keeps one copy.

use std::{fs, io, time::SystemTime};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStoreExt, path::Path};
use prometheus_client::metrics::counter::Counter;

use super::dir::SpoolDir;
use crate::{
    HubEvent,
    disk::{self, blocking},
    layout::{EVENTS, Hour, compress},
    store::{CONCURRENT_UPLOADS, Store, UploadError},
};

const SUFFIX: &str = ".json";

/// A file for each event, named by its id. Its methods block.
#[derive(Clone)]
pub struct EventQueue(SpoolDir);

impl EventQueue {
    pub fn open(dir: &SpoolDir) -> io::Result<Self> {
        fs::create_dir_all(dir.events())?;
        Ok(Self(dir.clone()))
    }

    pub fn add(&self, event: &HubEvent, time: SystemTime) -> io::Result<()> {
        // It may come from `observed`, which another container can write, and must name no other file.
        if !event.id.bytes().all(|byte| byte.is_ascii_hexdigit()) || !(1..=64).contains(&event.id.len()) {
            tracing::error!(event = ?event.event, "a hub event has a damaged id, and is left out");
            return Ok(());
        }
        disk::write(&self.0.events().join(format!("{}{SUFFIX}", event.id)), &[&event.line(time)])
    }

    /// What [`Self::save_observed`] was last given, by this pod or by an earlier one on this volume.
    pub fn observed(&self) -> io::Result<Option<Vec<u8>>> {
        // Another container shares the folder, and must not make the sidecar read a file of its own.
        let is_file = disk::if_found(fs::symlink_metadata(self.0.observed()))?.is_some_and(|it| it.is_file());
        is_file.then(|| fs::read(self.0.observed())).transpose()
    }

    pub fn save_observed(&self, state: &[u8]) -> io::Result<()> {
        disk::write(&self.0.observed(), &[state])
    }

    pub(super) async fn upload(&self, store: &Store, stored: &Counter) -> Result<(), UploadError> {
        let dir = self.0.events();
        let files = blocking(move || disk::list(&dir)).await?;
        let ids: Vec<String> = files.iter().filter_map(|(name, _)| Some(name.strip_suffix(SUFFIX)?.into())).collect();
        let upload = |id: String| async move { self.upload_event(store, &id).await.map(|()| _ = stored.inc()) };
        stream::iter(ids).map(Ok).try_for_each_concurrent(CONCURRENT_UPLOADS, upload).await
    }

    /// Replicas may differ on an event's time, and so on its folder. The first copy at a path without a date decides.
    async fn upload_event(&self, store: &Store, id: &str) -> Result<(), UploadError> {
        let file = self.0.events().join(format!("{id}{SUFFIX}"));
        let (own, path) = (Bytes::from(tokio::fs::read(&file).await?), Path::from(format!("{EVENTS}/{id}{SUFFIX}")));
        store.create(&path, own.clone()).await?;
        let first = store.objects().get(&path).await?.bytes().await?;
        match [first, own].iter().find_map(|line| Some((Hour::of_record(line)?, line))) {
            Some((hour, line)) => store.create(&hour.batch(&format!("event-{id}")), compress(line)?).await?,
            None => tracing::error!("the hub event {id} is damaged; the store has it at {path}"),
        }
        Ok(blocking(move || disk::remove(&file)).await?)
    }
}
