//! Finished objects, such as the parts of recordings, on disk until the store has them.
//!
//! Each is one file: the line `v1 <path in the store>`, and then the object.

use std::{
    fs, io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::SystemTime,
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use tokio::sync::{Mutex, Notify};

use crate::{
    disk::{self, blocking},
    store::{CONCURRENT_UPLOADS, Store, UploadError},
};

const HEADER: &str = "v1 ";
const SUFFIX: &str = ".object";
/// A file takes whole blocks, so a small one counts for more than its size.
const BLOCK_BYTES: u64 = 4096;

#[derive(Debug, thiserror::Error)]
pub enum OutboxError {
    #[error("the spool for recordings is full, as the audit store has not taken them")]
    Full,
    #[error("cannot write to the spool for recordings: {0}")]
    Io(#[from] io::Error),
}

#[derive(Clone)]
pub struct Outbox(Arc<Shared>);

struct Shared {
    dir: PathBuf,
    max_bytes: u64,
    used_bytes: AtomicU64,
    added: Notify,
    uploading: Mutex<()>,
}

impl Outbox {
    pub fn open(dir: impl Into<PathBuf>, max_bytes: u64) -> io::Result<Self> {
        let (dir, mut used_bytes) = (dir.into(), 0);
        fs::create_dir_all(&dir)?;
        for (name, size) in disk::list(&dir)? {
            if name.ends_with(disk::DRAFT_EXTENSION) {
                disk::remove(&dir.join(name))?;
            } else {
                used_bytes += size.next_multiple_of(BLOCK_BYTES);
            }
        }
        let used_bytes = used_bytes.into();
        Ok(Self(Arc::new(Shared { dir, max_bytes, used_bytes, added: Notify::new(), uploading: Mutex::new(()) })))
    }

    /// On success the object is on disk, and will reach the store.
    pub async fn put(&self, path: &Path, bytes: Bytes) -> Result<(), OutboxError> {
        if self.is_full() { Err(OutboxError::Full) } else { self.put_past_bound(path, bytes).await }
    }

    /// For what a session has already shown, and for the object that ends its recording.
    pub async fn put_past_bound(&self, path: &Path, bytes: Bytes) -> Result<(), OutboxError> {
        let (header, shared) = (format!("{HEADER}{path}\n"), self.0.clone());
        let name = format!("{:013}-{:016x}{SUFFIX}", disk::unix_milliseconds(SystemTime::now()), rand::random::<u64>());
        // All in one step, which goes on if the caller is dropped.
        Ok(blocking(move || {
            let size = ((header.len() + bytes.len()) as u64).next_multiple_of(BLOCK_BYTES);
            shared.used_bytes.fetch_add(size, Relaxed);
            let written = disk::write(&shared.dir.join(name), &[header.as_bytes(), &bytes]);
            written.inspect(|()| shared.added.notify_one()).inspect_err(|_| shared.release(size))
        })
        .await?)
    }

    /// Whether [`Self::put`] would succeed now.
    pub async fn probe(&self) -> Result<(), OutboxError> {
        if self.is_full() {
            return Err(OutboxError::Full);
        }
        let file = self.0.dir.join(format!("{:016x}.{}", rand::random::<u64>(), disk::DRAFT_EXTENSION));
        Ok(blocking(move || disk::write(&file, &[HEADER.as_bytes()]).and_then(|()| disk::remove(&file))).await?)
    }

    pub fn is_full(&self) -> bool {
        self.0.used_bytes.load(Relaxed) >= self.0.max_bytes
    }

    /// From 0 to 1, which is the bound.
    pub fn used_ratio(&self) -> f64 {
        self.0.used_bytes.load(Relaxed) as f64 / self.0.max_bytes.max(1) as f64
    }

    /// Returns at once if an object was added since the last call.
    pub async fn added(&self) {
        self.0.added.notified().await;
    }

    /// Uploads what it holds now, the oldest first.
    pub async fn upload(&self, store: &Store) -> Result<(), UploadError> {
        let (_uploading, dir) = (self.0.uploading.lock().await, self.0.dir.clone());
        let mut files = blocking(move || disk::list(&dir)).await?;
        files.retain(|(name, _)| name.ends_with(SUFFIX));
        let upload = |(name, size): (String, u64)| self.upload_file(store, self.0.dir.join(name), size);
        stream::iter(files).map(Ok).try_for_each_concurrent(CONCURRENT_UPLOADS, upload).await
    }

    async fn upload_file(&self, store: &Store, file: PathBuf, size: u64) -> Result<(), UploadError> {
        let Some(content) = disk::if_found(tokio::fs::read(&file).await)? else { return Ok(()) };
        let Some((path, bytes)) = parse(content.into()) else {
            tracing::error!("{} is damaged or of a later version, and is set aside", file.display());
            return Ok(tokio::fs::rename(&file, file.with_extension("unreadable")).await?);
        };
        store.create(&path, bytes).await?;
        let shared = self.0.clone();
        let remove = move || {
            if disk::if_found(fs::remove_file(&file))?.is_some() {
                shared.release(size.next_multiple_of(BLOCK_BYTES));
            }
            Ok(())
        };
        Ok(blocking(remove).await?)
    }
}

impl Shared {
    fn release(&self, bytes: u64) {
        let _ = self.used_bytes.fetch_update(Relaxed, Relaxed, |used| Some(used.saturating_sub(bytes)));
    }
}

fn parse(content: Bytes) -> Option<(Path, Bytes)> {
    let end = memchr::memchr(b'\n', &content)?;
    let path = Path::parse(str::from_utf8(&content[..end]).ok()?.strip_prefix(HEADER)?).ok()?;
    Some((path, content.slice(end + 1..)))
}

#[cfg(test)]
mod tests {
    use object_store::ObjectStoreExt;

    use super::*;

    async fn read(store: &Store, path: &str) -> Bytes {
        store.objects().get(&path.into()).await.unwrap().bytes().await.unwrap()
    }

    #[tokio::test]
    async fn objects_outlast_a_restart_and_count_towards_the_bound_until_they_are_stored() {
        let (dir, store) = (tempfile::tempdir().unwrap(), Store::in_memory());
        let outbox = Outbox::open(dir.path(), 2 * BLOCK_BYTES).unwrap();
        outbox.put(&"a/1".into(), "one\n".into()).await.unwrap();
        outbox.put(&"a/2".into(), Bytes::new()).await.unwrap();
        assert!(matches!(outbox.put(&"a/3".into(), "three".into()).await, Err(OutboxError::Full)));
        outbox.put_past_bound(&"a/end".into(), "end".into()).await.unwrap();

        let outbox = Outbox::open(dir.path(), 2 * BLOCK_BYTES).unwrap();
        assert!(outbox.is_full());
        outbox.upload(&store).await.unwrap();
        assert_eq!(
            [read(&store, "a/1").await, read(&store, "a/2").await, read(&store, "a/end").await],
            ["one\n", "", "end"]
        );
        assert_eq!((outbox.used_ratio(), disk::list(dir.path()).unwrap()), (0.0, vec![]));

        outbox.put(&"a/1".into(), "changed".into()).await.unwrap();
        outbox.upload(&store).await.unwrap();
        assert_eq!(read(&store, "a/1").await, "one\n");
    }

    #[tokio::test]
    async fn a_file_of_version_1_is_uploaded_and_an_unreadable_one_is_kept() {
        let (dir, store) = (tempfile::tempdir().unwrap(), Store::in_memory());
        fs::write(dir.path().join("1-a.object"), "v2 other\n").unwrap();
        fs::write(dir.path().join("1799141412104-5f0c1e7a9b3d2c48.object"), "v1 recordings/v1/a\nb\n").unwrap();
        fs::write(dir.path().join("2-a.object.draft"), "v1 torn").unwrap();
        Outbox::open(dir.path(), 1).unwrap().upload(&store).await.unwrap();
        assert_eq!(read(&store, "recordings/v1/a").await, "b\n");
        assert_eq!(disk::list(dir.path()).unwrap(), [("1-a.unreadable".to_owned(), 9)]);
    }
}
