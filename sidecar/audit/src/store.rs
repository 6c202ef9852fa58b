//! The store, in which an object is written once and never changed.

use std::{io, sync::Arc};

use bytes::Bytes;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, memory::InMemory, path::Path, prefix::PrefixStore};
use spokegate_api::settings::Audit;

use crate::backend::{self, StoreError};

/// Enough to hide the latency of a cloud's store, and few enough to bound the memory.
pub(crate) const CONCURRENT_UPLOADS: usize = 8;
/// Most objects are small, so the time goes into round trips.
const BUCKET_FETCHES: usize = 32;
/// Each takes a thread, whose heap keeps about 1 MiB.
const FOLDER_FETCHES: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error("cannot use the audit spool: {0}")]
    Spool(#[from] io::Error),
    #[error("cannot write to the audit store: {0}")]
    Store(#[from] object_store::Error),
}

#[derive(Clone)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    /// For one search.
    pub(crate) concurrent_fetches: usize,
}

impl Store {
    /// `None` without `audit.store`. It sends no request yet.
    pub fn open(settings: &Audit) -> Result<Option<Self>, StoreError> {
        let open = |url| match backend::Location::parse(url)? {
            backend::Location::Folder(path) => Self::folder(&path),
            backend::Location::Bucket { cloud, name, prefix } => {
                let bucket = PrefixStore::new(backend::bucket(cloud, &name, settings)?, prefix);
                Ok(Self::from(Arc::new(bucket) as Arc<dyn ObjectStore>))
            }
        };
        settings.store.as_deref().map(open).transpose()
    }

    pub fn folder(path: &std::path::Path) -> Result<Self, StoreError> {
        Ok(Self { objects: backend::folder(path)?, concurrent_fetches: FOLDER_FETCHES })
    }

    pub fn in_memory() -> Self {
        Self::from(Arc::new(InMemory::new()) as Arc<dyn ObjectStore>)
    }

    /// Paths are relative to the prefix of the store's URL.
    pub fn objects(&self) -> &Arc<dyn ObjectStore> {
        &self.objects
    }

    /// Succeeds once the object exists. One that an earlier attempt wrote stays as it is.
    pub async fn create(&self, path: &Path, bytes: Bytes) -> object_store::Result<()> {
        match self.objects.put_opts(path, bytes.into(), PutMode::Create.into()).await {
            // Any 409 is reported so, also one after which nothing is written.
            Err(object_store::Error::AlreadyExists { .. }) => self.objects.head(path).await.map(drop),
            result => result.map(drop),
        }
    }
}

impl From<Arc<dyn ObjectStore>> for Store {
    fn from(objects: Arc<dyn ObjectStore>) -> Self {
        Self { objects, concurrent_fetches: BUCKET_FETCHES }
    }
}
