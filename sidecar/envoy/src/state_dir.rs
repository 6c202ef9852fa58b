//! The directory that the sidecar shares with Envoy. Each path in it is named here.

use std::{
    fs::{self, DirBuilder},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::Context;
use spokegate_api::FleetDir;

/// The path of a Unix socket has 107 bytes at most, and our names take up to 17 of them.
const MAX_PATH_BYTES: usize = 90;

#[derive(Clone, Debug, thiserror::Error)]
#[error("the sidecar cannot write {path}: {reason}")]
pub struct WriteError {
    path: PathBuf,
    reason: String,
}

#[derive(Clone)]
pub struct StateDir(PathBuf);

impl StateDir {
    pub fn at(path: &Path) -> Self {
        Self(path.into())
    }

    pub fn create(path: &Path) -> anyhow::Result<Self> {
        let path = std::path::absolute(path)?;
        let display = path.display();
        anyhow::ensure!(
            path.as_os_str().len() <= MAX_PATH_BYTES,
            "--state-dir {display} is too long for Unix sockets; choose a path of {MAX_PATH_BYTES} bytes at most"
        );
        let state = Self(path.clone());
        state.create_dirs().with_context(|| format!("cannot use {display}"))?;
        Ok(state)
    }

    fn create_dirs(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.xds_dir())
    }

    /// Envoy reloads a file on a rename only. The files hold keys and tokens.
    pub(crate) fn write(&self, path: &Path, contents: &[u8]) -> Result<(), WriteError> {
        let draft = path.with_extension("draft");
        let write = || {
            self.create_dirs()?;
            fs::File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(&draft)?
                .write_all(contents)?;
            fs::rename(&draft, path)
        };
        write().map_err(|error| {
            // On a full volume, it would take the room of smaller files.
            let _ = fs::remove_file(&draft);
            WriteError { path: path.into(), reason: error.to_string() }
        })
    }

    pub(crate) fn root(&self) -> &Path {
        &self.0
    }

    pub(crate) fn xds_dir(&self) -> PathBuf {
        self.0.join("xds")
    }

    pub fn bootstrap(&self) -> PathBuf {
        self.0.join("envoy.json")
    }

    pub fn xds_file(&self, name: &str) -> PathBuf {
        self.xds_dir().join(format!("{name}.json"))
    }

    pub fn admin_socket(&self) -> PathBuf {
        self.0.join("admin.sock")
    }

    /// From the hub's Envoy to the transports.
    pub fn upstream_socket(&self) -> PathBuf {
        self.0.join("upstream.sock")
    }

    pub fn callout_socket(&self) -> PathBuf {
        self.0.join("callers.sock")
    }

    pub fn feed_socket(&self) -> PathBuf {
        self.0.join("feed.sock")
    }

    pub fn spokes_socket(&self) -> PathBuf {
        self.0.join("spokes.sock")
    }

    pub fn access_socket(&self) -> PathBuf {
        self.0.join("access.sock")
    }

    /// A symbolic link to the segment of the audit spool that Envoy writes.
    pub fn audit_log(&self) -> PathBuf {
        self.0.join("audit.jsonl")
    }

    pub fn fleet_dir(&self) -> FleetDir {
        FleetDir::beside(&self.0)
    }

    pub fn control_socket(&self) -> PathBuf {
        self.0.join("control.sock")
    }

    pub fn drain_socket(&self) -> PathBuf {
        self.0.join("drain.sock")
    }
}
