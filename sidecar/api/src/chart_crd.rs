//! Compares a generated CRD with the hub chart's copy of it.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;

/// With `UPDATE_CRDS` set, it writes the chart's file first. `source` is the file of this crate that defines the CRD.
#[track_caller]
pub fn assert_matches(plural: &str, source: &str, generated: serde_json::Result<CustomResourceDefinition>) {
    let path = format!("{}/../../charts/spokegate-hub/files/{plural}.yaml", env!("CARGO_MANIFEST_DIR"));
    let expected = serde_json::to_value(generated.unwrap()).unwrap();
    if std::env::var_os("UPDATE_CRDS").is_some() {
        let yaml = serde_saphyr::to_string(&expected).unwrap();
        std::fs::write(&path, format!("# Generated from sidecar/api/src/{source}.\n{yaml}")).unwrap();
    }
    let actual: Value = serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    assert_eq!(actual, expected, "run this test with UPDATE_CRDS=1");
}
