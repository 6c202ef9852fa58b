//! Entry points for fuzz targets.

use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use spokegate_types::config::ExposedService;

/// The valid entries of a ConfigMap with this one file.
pub fn allowlist(file: &[u8]) -> Vec<ExposedService> {
    let binary_data = Some([("file".into(), ByteString(file.into()))].into());
    crate::allowlist::read(&ConfigMap { binary_data, ..ConfigMap::default() }).entries
}
