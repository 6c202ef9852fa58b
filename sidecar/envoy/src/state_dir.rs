//! The directory that the sidecar shares with Envoy. Each path in it is named here.

use std::{
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::Context;

/// The path of a Unix socket has 107 bytes at most, and our names take up to 15 of them.
const MAX_PATH_BYTES: usize = 90;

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
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path.join("xds"))
            .with_context(|| format!("cannot use {display}"))?;
        Ok(Self(path))
    }

    pub fn bootstrap(&self) -> PathBuf {
        self.0.join("envoy.json")
    }

    pub fn xds_file(&self, name: &str) -> PathBuf {
        self.0.join("xds").join(format!("{name}.json"))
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

    pub fn verifier_socket(&self) -> PathBuf {
        self.0.join("verifier.sock")
    }

    pub fn control_socket(&self) -> PathBuf {
        self.0.join("control.sock")
    }

    pub fn drain_socket(&self) -> PathBuf {
        self.0.join("drain.sock")
    }
}
