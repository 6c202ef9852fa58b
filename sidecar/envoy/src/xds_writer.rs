//! Writes Envoy's files, and confirms that Envoy took them: a file it rejects gets no answer.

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
    resources::{XdsFiles, make_unique},
    state_dir::StateDir,
};

#[derive(Clone, PartialEq)]
enum Progress {
    Unknown,
    Written(String),
    Taken(String),
}

#[derive(Clone)]
pub struct XdsWriter {
    state: StateDir,
    admin: AdminClient,
    progress: Arc<Mutex<BTreeMap<String, Progress>>>,
}

impl XdsWriter {
    pub fn new(state: StateDir, admin: AdminClient) -> Self {
        Self { state, admin, progress: Arc::default() }
    }

    fn progress(&self) -> std::sync::MutexGuard<'_, BTreeMap<String, Progress>> {
        self.progress.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// Envoy starts from this, so every file that it names must have been published.
    pub fn write_bootstrap(&self, bootstrap: &Value) -> anyhow::Result<()> {
        replace(&self.state.bootstrap(), &serde_json::to_vec_pretty(bootstrap)?)
    }

    /// Writes what has changed.
    pub fn write(&self, files: XdsFiles) -> anyhow::Result<()> {
        let mut progress = self.progress();
        progress.retain(|name, _| files.iter().any(|(wanted, _)| wanted == name));
        for (name, resources) in files {
            let path = self.state.xds_file(&name);
            let Some(mut resources) = resources else {
                // Envoy needs the file to exist. What an earlier sidecar left there stays in force.
                if !path.exists() {
                    replace(&path, b"{}")?;
                }
                progress.insert(name, Progress::Unknown);
                continue;
            };
            let digest = Sha256::digest(serde_json::to_vec(&resources)?);
            let version = format!("{name}-{}", hex::encode(&digest[..8]));
            if !matches!(progress.get(&name), Some(Progress::Written(v) | Progress::Taken(v)) if *v == version) {
                make_unique(&name, &mut resources);
                replace(&path, &serde_json::to_vec(&json!({"version_info": version, "resources": resources}))?)?;
                progress.insert(name, Progress::Written(version));
            }
        }
        Ok(())
    }

    /// The files that Envoy has yet to take.
    async fn outstanding(&self) -> anyhow::Result<Vec<String>> {
        let is_written = |progress: &Progress| matches!(progress, Progress::Written(_));
        if !self.progress().values().any(is_written) {
            return Ok(Vec::new());
        }
        let versions = self.admin.get("/stats?type=TextReadouts&filter=version_text$").await?;
        let mut all = self.progress();
        for progress in all.values_mut() {
            if let Progress::Written(version) = progress
                && versions.contains(version.as_str())
            {
                *progress = Progress::Taken(version.clone());
            }
        }
        Ok(all.iter().filter(|(_, progress)| is_written(progress)).map(|(name, _)| name.clone()).collect())
    }

    /// Waits a moment for Envoy, so that a burst of changes reaches it no faster than it takes them.
    pub async fn wait_for_ack(&self) {
        let taken = async {
            while self.outstanding().await.is_ok_and(|files| !files.is_empty()) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        // If Envoy is slower than this, readiness tells.
        let _ = tokio::time::timeout(Duration::from_secs(1), taken).await;
    }

    /// Ready means that Envoy serves, with the newest version of each file.
    pub async fn readiness(&self) -> anyhow::Result<()> {
        self.admin.get("/ready").await?;
        let outstanding = self.outstanding().await?;
        anyhow::ensure!(
            outstanding.is_empty(),
            "Envoy has not taken its newest {}; see its log",
            outstanding.join(", ")
        );
        let progress = self.progress();
        let unknown = progress.iter().filter(|(_, progress)| **progress == Progress::Unknown);
        let unknown: Vec<&str> = unknown.map(|(name, _)| name.as_str()).collect();
        anyhow::ensure!(unknown.is_empty(), "the sidecar has yet to learn Envoy's {}", unknown.join(", "));
        Ok(())
    }
}

/// Envoy reloads a file on a rename only. The files hold keys and tokens.
fn replace(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    let draft = path.with_extension("draft");
    let file = fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft);
    file.and_then(|mut file| file.write_all(contents))
        .and_then(|()| fs::rename(&draft, path))
        .with_context(|| format!("cannot write {}", path.display()))
}
