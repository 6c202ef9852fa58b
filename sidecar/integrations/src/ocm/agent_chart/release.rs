//! One installation of the agent chart, and the names and metadata of its objects.

use serde_json::{Value, json};

use super::values::{AgentValues, HubValues, PodValues};

/// Of the chart, its pod's ServiceAccount, and its namespace by default.
pub const NAME: &str = "spokegate-agent";
pub const IDENTITY_SECRET: &str = "spokegate-agent-identity";
pub const JOIN_SECRET: &str = "spokegate-agent-join";
pub const IMPERSONATOR: &str = "spokegate-impersonator";

pub struct Release<'a> {
    pub cluster: &'a str,
    pub namespace: &'a str,
    pub hub: &'a HubValues,
    pub agent: &'a AgentValues,
    pub pod: &'a PodValues,
    /// Stands for `hub.ca` in the pods' checksum.
    pub ca_checksum: &'a str,
}

impl Release<'_> {
    /// An object of the release's namespace.
    pub fn own(&self, api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
        object(api_version, kind, Some(self.namespace), name, fields)
    }
}

/// `fields` is a mapping.
pub fn object(api_version: &str, kind: &str, namespace: Option<&str>, name: &str, mut fields: Value) -> Value {
    (fields["apiVersion"], fields["kind"]) = (api_version.into(), kind.into());
    fields["metadata"] = json!({"name": name, "labels": labels()});
    if let Some(namespace) = namespace {
        fields["metadata"]["namespace"] = namespace.into();
    }
    fields
}

pub fn labels() -> Value {
    json!({
        "app.kubernetes.io/name": NAME,
        "app.kubernetes.io/instance": NAME,
        "app.kubernetes.io/version": env!("CARGO_PKG_VERSION"),
        "app.kubernetes.io/part-of": "spokegate",
        "app.kubernetes.io/managed-by": "spokegate-integrations",
    })
}

/// Helm's `uniq`, which keeps the order.
pub fn unique<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    items.into_iter().fold(Vec::new(), |mut kept, item| {
        if !kept.contains(&item) {
            kept.push(item);
        }
        kept
    })
}
