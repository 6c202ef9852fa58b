//! A fleet's audit store in a folder, and the records in it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Builder, Fleet};
use crate::Sandbox;

const FOLDER: &str = "audit-store";

impl Builder {
    /// A `file://` store that all hub replicas share, and upload to several times a second.
    pub fn audit_store(self) -> Self {
        Self { audit_store: true, ..self }
    }
}

/// The hub's values for a store in the sandbox. The harness mounts no volume.
pub fn folder_store_values(sandbox: &Sandbox) -> Value {
    json!({"audit": {
        "store": format!("file://{}", sandbox.path(FOLDER).display()),
        "folder": {"volume": {"persistentVolumeClaim": {"claimName": "audit"}}},
        "spool": {"uploadInterval": "200ms"},
    }})
}

impl Fleet {
    pub fn store_dir(&self) -> PathBuf {
        self.path(FOLDER)
    }

    /// In no order.
    pub fn stored_records(&self) -> Result<Vec<Value>> {
        records_in(&self.store_dir().join("records"))
    }
}

fn records_in(dir: &Path) -> Result<Vec<Value>> {
    let mut records = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten() {
        let path = entry?.path();
        if path.is_dir() {
            records.extend(records_in(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "zst") {
            for line in String::from_utf8(zstd::decode_all(fs::File::open(&path)?)?)?.lines() {
                records.push(serde_json::from_str(line).with_context(|| format!("{}: {line}", path.display()))?);
            }
        }
    }
    Ok(records)
}
