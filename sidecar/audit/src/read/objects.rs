//! Lists the store's folders, and fetches many objects at once, in order and within a bound on memory.

use std::{pin::pin, sync::Arc};

use bytes::Bytes;
use futures::{Stream, StreamExt};
use object_store::{ObjectStoreExt, path::Path};
use spokegate_supervisor::spawn_isolated;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::found::ReadError;
use crate::Store;

/// Compressed or not. The largest that the hub writes is a batch of 8 MiB.
const MAX_OBJECT_BYTES: usize = 9 << 20;

/// The content, or why it is unreadable.
pub(super) type Content = Result<Bytes, &'static str>;

pub(super) struct Object {
    pub path: Path,
    pub content: Content,
    _memory: OwnedSemaphorePermit,
}

type Fetch = AbortOnDropHandle<Result<Object, ReadError>>;

pub(super) struct Prefetch {
    fetches: mpsc::Receiver<Fetch>,
    lister: AbortOnDropHandle<Result<(), ReadError>>,
}

impl Prefetch {
    /// `objects` gives each path with its size.
    pub fn start(store: &Store, objects: impl Stream<Item = Result<(Path, u64), ReadError>> + Send + 'static) -> Self {
        let (store, (sender, fetches)) = (store.clone(), mpsc::channel(store.concurrent_fetches));
        let list = async move {
            let (mut objects, memory) = (pin!(objects), Arc::new(Semaphore::new(MAX_OBJECT_BYTES)));
            while let Some((path, size)) = objects.next().await.transpose()? {
                let reserved = memory.clone().acquire_many_owned(size.min(MAX_OBJECT_BYTES as u64) as u32).await;
                let (Ok(_memory), Ok(slot), store) = (reserved, sender.reserve().await, store.clone()) else { break };
                let fetch = async move {
                    let content = fetch(&store, &path).await?.unwrap_or(Err("it was deleted during the search"));
                    Ok(Object { path, content, _memory })
                };
                slot.send(AbortOnDropHandle::new(spawn_isolated(fetch)));
            }
            Ok(())
        };
        Self { fetches, lister: AbortOnDropHandle::new(spawn_isolated(list)) }
    }

    /// Drop each object before asking for the next. Do not call it again after `None`.
    pub async fn next(&mut self) -> Result<Option<Object>, ReadError> {
        match self.fetches.recv().await {
            Some(fetch) => fetch.await.map_err(|_| ReadError::Interrupted)?.map(Some),
            None => (&mut self.lister).await.map_err(|_| ReadError::Interrupted)?.map(|()| None),
        }
    }
}

/// `None` if there is no such object.
pub(super) async fn fetch(store: &Store, path: &Path) -> Result<Option<Content>, ReadError> {
    match store.objects().get(path).await {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(ReadError::at(path)(error)),
        Ok(object) if object.meta.size > MAX_OBJECT_BYTES as u64 => {
            Ok(Some(Err("it is larger than the format allows")))
        }
        Ok(object) => Ok(Some(Ok(object.bytes().await.map_err(ReadError::at(path))?))),
    }
}

/// The path and the size of each object below `folder`, in any order.
pub(super) fn list(store: &Store, folder: Path) -> impl Stream<Item = Result<(Path, u64), ReadError>> + use<> {
    let objects = store.objects().list(Some(&folder));
    objects.map(move |object| object.map(|it| (it.location, it.size)).map_err(|it| ReadError::at(&folder)(it)))
}

/// Each folder `<key>=<value>` in `parent`, with its value, in order.
pub(super) async fn partitions(store: &Store, parent: &Path, key: &str) -> Result<Vec<(String, Path)>, ReadError> {
    let listed = store.objects().list_with_delimiter(Some(parent)).await.map_err(ReadError::at(parent))?;
    let value = |path: &Path| Some(path.filename()?.strip_prefix(key)?.strip_prefix('=')?.to_owned());
    let mut folders: Vec<_> = listed.common_prefixes.into_iter().filter_map(|it| Some((value(&it)?, it))).collect();
    folders.sort();
    Ok(folders)
}

/// Decompresses one object after another into the same memory.
pub(super) struct Decompressor {
    zstd: zstd::bulk::Decompressor<'static>,
    buffer: Vec<u8>,
}

impl Decompressor {
    pub fn new() -> Self {
        Self { zstd: Default::default(), buffer: Vec::with_capacity(MAX_OBJECT_BYTES) }
    }

    pub fn decompress(&mut self, content: &Content) -> Result<&[u8], String> {
        let compressed = content.as_ref().map_err(|cause| cause.to_string())?;
        self.buffer.clear();
        match self.zstd.decompress_to_buffer(compressed, &mut self.buffer) {
            Ok(_) if compressed.is_empty() => Err("it is empty".into()),
            Ok(_) => Ok(&self.buffer),
            Err(error) => Err(format!("it is damaged, or larger than the format allows ({error})")),
        }
    }
}

/// Keeps long computations off the threads that relay recorded sessions.
pub(super) async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, ReadError> {
    tokio::task::spawn_blocking(work).await.map_err(|_| ReadError::Interrupted)
}
