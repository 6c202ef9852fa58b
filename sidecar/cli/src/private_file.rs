//! Files that hold a credential: mode 0600 from before the first byte is written. On Windows they inherit the ACL of
//! their folder.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};
#[cfg(unix)]
use std::{
    fs::{File, Permissions},
    os::{
        fd::AsFd,
        unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    },
};

use anyhow::{Context, Result};

#[cfg(unix)]
const OWNER_ONLY: u32 = 0o600;

/// Replaces the file atomically by rename, so an already open descriptor never sees the new contents. Symlinks are
/// followed; a pipe or device is written in place.
pub fn write(path: &Path, contents: &[u8]) -> Result<()> {
    replace(path, contents).with_context(|| format!("cannot write {}", path.display()))
}

fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        return fs::write(path, contents);
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    #[cfg(unix)]
    file.as_file().set_permissions(Permissions::from_mode(OWNER_ONLY))?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(())
}

/// Creates the folder and its missing parents, for their owner alone.
pub fn create_dir(path: &Path) -> Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(path).with_context(|| format!("cannot create {}", path.display()))
}

/// Creates the file if it is missing, and leaves its contents.
pub fn open(path: &Path) -> io::Result<fs::File> {
    let mut options = fs::File::options();
    #[cfg(unix)]
    options.mode(OWNER_ONLY);
    options.create(true).write(true).truncate(false).open(path)
}

#[cfg(unix)]
pub fn is_open_to_others(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o077 != 0)
}

#[cfg(not(unix))]
pub fn is_open_to_others(_: &Path) -> bool {
    false
}

#[cfg(not(unix))]
pub fn restrict_stdout() -> io::Result<()> {
    Ok(())
}

/// A shell's `>` creates its file by the umask, which usually lets everyone read it.
#[cfg(unix)]
pub fn restrict_stdout() -> io::Result<()> {
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let metadata = stdout.metadata()?;
    if !metadata.is_file() || metadata.permissions().mode() & 0o777 == OWNER_ONLY {
        return Ok(());
    }
    stdout.set_permissions(Permissions::from_mode(OWNER_ONLY)).map_err(|error| {
        let problem = "standard output is a file that cannot be made private, so the credential was not written";
        io::Error::new(error.kind(), format!("{problem} ({error}); redirect to a file of your own, or use a pipe"))
    })
}
