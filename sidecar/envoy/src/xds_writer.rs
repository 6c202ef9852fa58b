//! The xDS writer: writes Envoy's file-based xDS configuration, and tracks which versions Envoy has accepted.
//! File-based xDS has no ACK or NACK, so it polls the `version_text` statistics.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Context;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    admin::AdminClient,
    resources::{XdsFiles, set_unique_root_id},
    state_dir::StateDir,
};

#[derive(Clone, PartialEq)]
enum FileStatus {
    NoConfigYet,
    Written(String),
    Accepted(String),
}

/// Writes xDS resources to the files that Envoy watches.
#[derive(Clone)]
pub struct XdsWriter {
    state: StateDir,
    admin: AdminClient,
    versions: Arc<Mutex<BTreeMap<String, FileStatus>>>,
}

impl XdsWriter {
    pub fn new(state: StateDir, admin: AdminClient) -> Self {
        Self { state, admin, versions: Arc::default() }
    }

    fn versions(&self) -> std::sync::MutexGuard<'_, BTreeMap<String, FileStatus>> {
        self.versions.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// Envoy starts from this, so every file that it names must have been written.
    pub fn write_bootstrap(&self, bootstrap: &Value) -> anyhow::Result<()> {
        write_atomically(&self.state.bootstrap(), &serde_json::to_vec_pretty(bootstrap)?)
    }

    /// Writes the files whose resources have changed.
    pub fn write(&self, files: XdsFiles) -> anyhow::Result<()> {
        let mut versions = self.versions();
        versions.retain(|name, _| files.iter().any(|(wanted, _)| wanted == name));
        for (name, resources) in files {
            let path = self.state.xds_file(&name);
            let Some(mut resources) = resources else {
                // Envoy needs the file to exist. A file from before a sidecar restart is kept.
                if !path.exists() {
                    write_atomically(&path, b"{}")?;
                }
                versions.insert(name, FileStatus::NoConfigYet);
                continue;
            };
            let digest = Sha256::digest(serde_json::to_vec(&resources)?);
            let version = format!("{name}-{}", hex::encode(&digest[..8]));
            if !matches!(versions.get(&name), Some(FileStatus::Written(v) | FileStatus::Accepted(v)) if *v == version) {
                set_unique_root_id(&name, &mut resources);
                let response = json!({"version_info": version, "resources": resources});
                write_atomically(&path, &serde_json::to_vec(&response)?)?;
                versions.insert(name, FileStatus::Written(version));
            }
        }
        Ok(())
    }

    /// The files that Envoy has not accepted yet.
    async fn unaccepted(&self) -> anyhow::Result<Vec<String>> {
        let is_written = |status: &FileStatus| matches!(status, FileStatus::Written(_));
        if !self.versions().values().any(is_written) {
            return Ok(Vec::new());
        }
        let stats = self.admin.get("/stats?type=TextReadouts&filter=version_text$").await?;
        let mut versions = self.versions();
        for status in versions.values_mut() {
            if let FileStatus::Written(version) = status
                && stats.contains(version.as_str())
            {
                *status = FileStatus::Accepted(version.clone());
            }
        }
        Ok(versions.iter().filter(|(_, status)| is_written(status)).map(|(name, _)| name.clone()).collect())
    }

    /// Waits briefly for Envoy to accept all files, which applies backpressure to a burst of changes.
    pub async fn wait_until_accepted(&self) {
        let accepted = async {
            while self.unaccepted().await.is_ok_and(|files| !files.is_empty()) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        // If Envoy is slower than this, the readiness probe reports it.
        let _ = tokio::time::timeout(Duration::from_secs(1), accepted).await;
    }

    /// Ready means that Envoy serves, with the newest version of each file.
    pub async fn readiness(&self) -> anyhow::Result<()> {
        self.admin.get("/ready").await?;
        let unaccepted = self.unaccepted().await?;
        anyhow::ensure!(
            unaccepted.is_empty(),
            "Envoy has not accepted the latest {}; see its log",
            unaccepted.join(", ")
        );
        let versions = self.versions();
        let unknown = versions.iter().filter(|(_, status)| **status == FileStatus::NoConfigYet);
        let unknown: Vec<&str> = unknown.map(|(name, _)| name.as_str()).collect();
        anyhow::ensure!(unknown.is_empty(), "the sidecar has no configuration yet for Envoy's {}", unknown.join(", "));
        Ok(())
    }
}

/// Envoy reloads a file on a rename only. The files hold keys and tokens.
fn write_atomically(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    let temporary = path.with_extension("draft");
    let file = fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&temporary);
    file.and_then(|mut file| file.write_all(contents))
        .and_then(|()| fs::rename(&temporary, path))
        .with_context(|| format!("cannot write {}", path.display()))
}
