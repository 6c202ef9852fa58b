//! Reads a configuration file.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {reason}", path.display())]
pub struct SettingsError {
    path: PathBuf,
    reason: String,
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T, SettingsError> {
    let fail = |reason: String| SettingsError { path: path.into(), reason };
    let text = std::fs::read_to_string(path).map_err(|e| fail(e.to_string()))?;
    serde_saphyr::from_str(text.trim_start_matches('\u{feff}')).map_err(|e| fail(e.to_string()))
}
