//! Writes a kubeconfig as YAML.

use anyhow::Result;

/// With each value on the line of its key, as kubectl writes it and scripts expect it.
pub(super) fn yaml(document: &serde_json::Value) -> Result<String> {
    Ok(serde_saphyr::to_string_with_options(document, serde_saphyr::ser_options! { prefer_block_scalars: false })?)
}
