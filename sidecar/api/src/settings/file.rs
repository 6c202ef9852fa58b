//! Reads a configuration file.

use std::path::{Path, PathBuf};

use encoding_rs::UTF_8;
use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {reason}", path.display())]
pub struct SettingsError {
    path: PathBuf,
    reason: String,
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T, SettingsError> {
    let fail = |reason: String| SettingsError { path: path.into(), reason };
    let bytes = std::fs::read(path).map_err(|e| fail(e.to_string()))?;
    let (text, _, false) = UTF_8.decode(&bytes) else { return Err(fail("it is not valid UTF-8".into())) };
    serde_saphyr::from_str(&text).map_err(|e| fail(e.to_string()))
}
