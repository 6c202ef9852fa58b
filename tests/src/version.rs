//! One version of the product: this checkout's, or the last release's.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::{Tool, tools};

/// The commit of the last release.
pub const LAST_RELEASE: &str = include_str!("../last-release").trim_ascii();

#[derive(Clone, Debug)]
pub struct Version {
    /// The folder that holds both charts.
    pub charts: PathBuf,
    pub cli: PathBuf,
    pub sidecar: PathBuf,
    pub wasm: PathBuf,
    /// `None` for a release that has none.
    pub half_close_module: Option<PathBuf>,
}

impl Version {
    pub fn current() -> Result<Self> {
        Ok(Self {
            charts: tools::root().join("charts"),
            cli: tools::spokegate()?,
            sidecar: tools::sidecar()?,
            wasm: tools::wasm()?,
            half_close_module: Some(tools::half_close_module()?),
        })
    }

    /// As `make test-upgrade` builds it.
    pub fn last_release() -> Result<Self> {
        let dir = tools::profile_dir()?.with_file_name("releases").join(LAST_RELEASE);
        ensure!(dir.join(".built").exists(), "{} is not built: run `make test-upgrade`", dir.display());
        // That release has one binary for both.
        let program = dir.join("target/debug/spokegate");
        let wasm = dir.join("target/wasm32-unknown-unknown/wasm/spokegate_filter.wasm");
        Ok(Self {
            charts: dir.join("charts"),
            cli: program.clone(),
            sidecar: program,
            half_close_module: Some(wasm.with_file_name("half_close.so")).filter(|module| module.exists()),
            wasm,
        })
    }
}

/// Unpacks the last release's source into `dir`, which needs no build.
pub async fn unpack_last_release(dir: &Path) -> Result<()> {
    let script =
        r#"mkdir -p "$2" && git -c safe.directory="$0" -C "$0" archive -o "$2.tar" "$1" && tar -xf "$2.tar" -C "$2""#;
    let shell = Tool::new("/bin/sh").args(["-c", script]).args([tools::root()]).args([LAST_RELEASE]).args([dir]);
    let unpacked = shell.run([""; 0]).await.map(drop);
    unpacked.context("cannot read the last release from git: in a shallow clone, run `git fetch --unshallow`")
}
