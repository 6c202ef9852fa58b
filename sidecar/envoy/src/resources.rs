//! The xDS files that Envoy watches, and their SDS secrets and filter configuration.

use std::{path::Path, time::SystemTime};

use serde_json::{Value, json};
use spokegate_types::config::FilterConfig;

use crate::{state_dir::StateDir, template, template::merged};

pub const CLUSTERS: &str = "clusters";
pub const FILTER: &str = "filter";
pub const CERTIFICATE: &str = "certificate";
pub const TRUST: &str = "trust";
/// The pod's own token, for TokenReviews and SubjectAccessReviews.
pub const POD_TOKEN: &str = "own-token";

/// Each file and its resources, in write order: dependencies first. `None` means not known yet, and keeps Envoy's
/// current resources.
pub type XdsFiles = Vec<XdsFile>;
type XdsFile = (String, Option<Resources>);

/// A JSON array as text. An agent's clusters would take ten times the memory if all were `Value`s at once.
pub struct Resources(pub(crate) String);

impl FromIterator<Value> for Resources {
    fn from_iter<I: IntoIterator<Item = Value>>(resources: I) -> Self {
        let mut text = String::from("[");
        for resource in resources {
            text.extend([if text.len() > 1 { "," } else { "" }, &resource.to_string()]);
        }
        Self(text + "]")
    }
}

pub fn file(name: &str, resource: Option<Value>) -> XdsFile {
    (name.into(), resource.map(|resource| Resources::from_iter([resource])))
}

pub fn source(state: &StateDir, name: &str) -> Value {
    json!({"path_config_source": {"path": state.xds_file(name)}})
}

/// A reference to a secret. Envoy reads one secret from a file, so each has a file of its name.
pub fn secret_source(state: &StateDir, name: &str) -> Value {
    json!({"name": name, "sds_config": source(state, name)})
}

fn secret(name: &str, body: Option<Value>) -> XdsFile {
    let header =
        || json!({"@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret", "name": name});
    file(name, body.map(|body| merged(header(), body)))
}

/// A chain and its key share one secret, because a mismatched pair blocks later updates.
pub fn key_pair(chain_pem: &str, key_pem: &str) -> Value {
    json!({"certificate_chain": {"inline_string": chain_pem}, "private_key": {"inline_string": key_pem}})
}

pub fn certificate(key_pair: Option<Value>) -> XdsFile {
    secret(CERTIFICATE, key_pair.map(|pair| json!({"tls_certificate": pair})))
}

pub fn trust(context: Option<Value>) -> XdsFile {
    secret(TRUST, context.map(|context| json!({"validation_context": context})))
}

pub fn bearer(name: &str, token: Option<&str>) -> XdsFile {
    secret(name, token.map(|token| json!({"generic_secret": {"secret": {"inline_string": format!("Bearer {token}")}}})))
}

/// Withdraws a token: Envoy refuses each request that would get it.
pub fn no_bearer(name: &str) -> XdsFile {
    secret(name, Some(json!({"generic_secret": {"secret": {"inline_string": ""}}})))
}

/// Call before writing the filter. If an earlier configuration returns, Envoy reuses its root context without notifying the
/// module. A unique root id forces a new root context.
pub(crate) fn set_unique_root_id(mut filters: Value) -> Value {
    for filter in filters.as_array_mut().into_iter().flatten() {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        filter["typed_config"]["config"]["root_id"] = now.as_nanos().to_string().into();
    }
    filters
}

pub fn vm_config(wasm: &Path) -> Value {
    template!("filter", {"wasm": wasm, "configuration": null})["typed_config"]["config"]["vm_config"].take()
}

pub fn filter(wasm: &Path, config: Option<FilterConfig>) -> XdsFile {
    let text = config.map(|config| serde_json::to_string(&config).expect("the configuration has only text keys"));
    file(FILTER, text.map(|text| template!("filter", {"wasm": wasm, "configuration": text})))
}
