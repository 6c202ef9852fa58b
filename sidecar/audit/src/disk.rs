//! File operations of the spool that outlast a crash or a power loss.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
    time::SystemTime,
};

/// Of a file that is not complete yet.
pub const DRAFT_EXTENSION: &str = "draft";

/// The file appears whole, or not at all.
pub fn write(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let draft = path.with_added_extension(DRAFT_EXTENSION);
    let write = || {
        // Another container shares the folder, so no existing file or link is opened.
        remove(&draft)?;
        let mut file = File::create_new(&draft)?;
        parts.iter().try_for_each(|part| file.write_all(part))?;
        file.sync_all()?;
        rename(&draft, path)
    };
    write().inspect_err(|_| drop(remove(&draft)))
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    sync_parent(to)
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

pub fn remove(path: &Path) -> io::Result<()> {
    if_found(fs::remove_file(path)).map(drop)
}

pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// The names and sizes of the regular files in a folder, in order.
pub fn list(dir: &Path) -> io::Result<Vec<(String, u64)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if let (Ok(name), Some(metadata)) = (entry.file_name().into_string(), if_found(entry.metadata())?)
            && metadata.is_file()
        {
            files.push((name, metadata.len()));
        }
    }
    files.sort();
    Ok(files)
}

pub fn unix_milliseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis().try_into().unwrap_or(u64::MAX))
}

/// Runs file operations where they hold up no other task.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
