//! The store, in which an object is written once and never changed.

use std::{io, sync::Arc};

use bytes::Bytes;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, memory::InMemory, path::Path};
use spokegate_api::settings::Audit;

use crate::backend::{self, StoreError};

/// Enough to hide the latency of a cloud's store, and few enough to bound the memory.
pub(crate) const CONCURRENT_UPLOADS: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error("cannot use the audit spool: {0}")]
    Spool(#[from] io::Error),
    #[error("cannot write to the audit store: {0}")]
    Store(#[from] object_store::Error),
}

#[derive(Clone)]
pub struct Store(Arc<dyn ObjectStore>);

impl Store {
    /// `None` without `audit.store`. It sends no request yet.
    pub fn open(settings: &Audit) -> Result<Option<Self>, StoreError> {
        settings.store.as_ref().map(|url| backend::open(url, settings).map(Self)).transpose()
    }

    pub fn folder(path: &std::path::Path) -> Result<Self, StoreError> {
        backend::folder(path).map(Self)
    }

    pub fn in_memory() -> Self {
        Self(Arc::new(InMemory::new()))
    }

    /// Paths are relative to the prefix of the store's URL.
    pub fn objects(&self) -> &Arc<dyn ObjectStore> {
        &self.0
    }

    /// Succeeds once the object exists. One that an earlier attempt wrote stays as it is.
    pub async fn create(&self, path: &Path, bytes: Bytes) -> object_store::Result<()> {
        match self.0.put_opts(path, bytes.into(), PutMode::Create.into()).await {
            // Any 409 is reported so, also one after which nothing is written.
            Err(object_store::Error::AlreadyExists { .. }) => self.0.head(path).await.map(drop),
            result => result.map(drop),
        }
    }
}

impl From<Arc<dyn ObjectStore>> for Store {
    fn from(objects: Arc<dyn ObjectStore>) -> Self {
        Self(objects)
    }
}
