//! The Spoke resource: one managed cluster, as the hub knows it.

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use spokegate_types::names::RESERVED_CLUSTER_NAMES;

use crate::settings::RecordingMode;

/// Giving this annotation a new value asks for a new join bundle.
pub const REJOIN_ANNOTATION: &str = "spokegate.io/rejoin";
/// Marks a Spoke that has joined. Unlike the status, it survives a restore from backup.
pub const JOINED_ANNOTATION: &str = "spokegate.io/joined";
/// The id of the Spoke's enrolment. A restored enrolment Secret is adopted only by a Spoke that has it.
pub const ENROLMENT_ANNOTATION: &str = "spokegate.io/enrolment";
/// The Spoke's own UID, once a replica has refused an agent that joined an earlier Spoke of its name. A copy of the
/// Spoke has another UID, so the annotation means nothing there.
pub const EARLIER_AGENT_ANNOTATION: &str = "spokegate.io/refused-earlier-agent";
/// How the Spoke's conditions and the gateway's 503 report that annotation.
pub const EARLIER_AGENT: &str = "its agent joined an earlier Spoke of this name";
/// Other Spokes, separated by commas. A ServiceAccount key that one of them reported first is valid for this one too.
pub const SHARE_KEYS_ANNOTATION: &str = "spokegate.io/share-keys-with";
/// Suspends a Spoke as `spec.suspended` does, which is the user's to set. Its value says who has set it, and why.
pub const SUSPENDED_BY_ANNOTATION: &str = "spokegate.io/suspended-by";

pub const JOINED: &str = "Joined";
pub const CONNECTED: &str = "Connected";
pub const READY: &str = "Ready";
pub const IDENTIFIERS_ACCEPTED: &str = "IdentifiersAccepted";
pub const SERVICES_ACCEPTED: &str = "ServicesAccepted";
pub const CA_CURRENT: &str = "CACurrent";
pub const PASS_THROUGH_ACCEPTED: &str = "PassThroughAccepted";
/// The conditions that the hub writes, in its order. Any other is another controller's.
pub const HUB_CONDITIONS: [&str; 7] =
    [JOINED, CONNECTED, READY, IDENTIFIERS_ACCEPTED, SERVICES_ACCEPTED, CA_CURRENT, PASS_THROUGH_ACCEPTED];

/// The reason for an agent that runs in another cluster than the one that joined.
pub const WRONG_CLUSTER: &str = "WrongCluster";

/// The label that puts a Spoke in a cluster set.
pub const CLUSTER_SET_LABEL: &str = "cluster.open-cluster-management.io/clusterset";

/// How the hub reaches a managed cluster, and which tokens it passes through.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "spokegate.io",
    version = "v1alpha1",
    kind = "Spoke",
    doc = "A managed cluster. Its name is the first segment of the gateway's URLs.",
    status = "SpokeStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Transport","type":"string","jsonPath":".spec.transport"}"#,
    printcolumn = r#"{"name":"Agent","type":"string","jsonPath":".status.agentVersion"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".status.certificateExpiry"}"#,
    printcolumn = r#"{"name":"CA","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"CACurrent\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct SpokeSpec {
    /// With builtin the agent dials the hub; with direct the hub dials the agent; with konnectivity it dials a proxy.
    #[serde(default)]
    pub transport: Transport,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direct: Option<Direct>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub konnectivity: Option<Konnectivity>,
    /// Narrows which of the cluster's own tokens its agent accepts.
    #[serde(default)]
    pub pass_through: PassThrough,
    /// Compresses listed reads between agent and hub: auto does on a slow link. In YAML, quote on and off.
    #[serde(default)]
    pub compression: Compression,
    /// Blocks all access to the cluster while true.
    #[serde(default)]
    pub suspended: bool,
    /// Whether exec and attach are recorded. The stricter of this and the hub's recording.mode holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    // An `Option` would put null into the enum, which kubectl's own validation refuses.
    #[schemars(with = "RecordingMode")]
    pub recording: Option<RecordingMode>,
    /// The PEM public key of the agent, which then joins with no bundle.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096))]
    pub agent_public_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_issuer: Option<AgentIssuer>,
    /// More agent identifiers, as a URL query: host=db.internal&cidr=10.1.0.0/16.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 65536))]
    pub extra_identifiers: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Transport {
    #[default]
    Builtin,
    Direct,
    Konnectivity,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Compression {
    #[default]
    Auto,
    On,
    Off,
}

/// The cluster's ServiceAccount issuer. Its agent then joins by a token, with no bundle and with any key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentIssuer {
    /// The iss of its tokens. Without jwks, the hub finds its keys there by OIDC discovery.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    pub url: Option<String>,
    /// PEM that verifies the server at url, in place of the system's roots.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 65536))]
    pub certificate_authority: Option<String>,
    /// Its keys as JSON, as the cluster serves them at /openid/v1/jwks.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 65536))]
    pub jwks: Option<String>,
    /// The agent's ServiceAccount, as namespace/name.
    #[serde(default = "default_agent_account")]
    #[schemars(length(max = 317), pattern(r"^[a-z0-9-]+/[a-z0-9.-]+$"))]
    pub service_account: String,
}

fn default_agent_account() -> String {
    "spokegate-agent/spokegate-agent".into()
}

/// Where the direct transport dials.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Direct {
    /// The host:port of the agent's Envoy.
    pub address: String,
}

/// The apiserver-network-proxy server that the konnectivity transport dials through.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Konnectivity {
    /// The host:port on which the server accepts clients.
    pub address: String,
    #[serde(default)]
    pub mode: KonnectivityMode,
    /// A Secret of the hub namespace: ca.crt verifies the server, and tls.crt and tls.key are the client certificate.
    pub secret_name: String,
    /// The name in its certificate, if that is not the host of the address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_name: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum KonnectivityMode {
    #[default]
    Grpc,
    HttpConnect,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum PassThrough {
    #[default]
    ServiceAccounts,
    All,
    None,
}

/// The observed state. The hub rebuilds it if it is lost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpokeStatus {
    /// The effective agent identifiers, as a URL query.
    pub agent_identifiers: Option<String>,
    pub agent_version: Option<String>,
    /// The version of the cluster's API server, as its agent last reported it.
    pub kubernetes_version: Option<String>,
    /// What the agent reports that it enforces or supports.
    #[serde(default)]
    pub agent_capabilities: Vec<String>,
    /// When the agent's certificate expires.
    pub certificate_expiry: Option<Time>,
    /// The id of the fleet CA that signed it.
    pub certificate_issuer: Option<String>,
    /// The ids of the fleet CAs that the agent trusts.
    #[serde(rename = "trustedCAs", default)]
    pub trusted_cas: Vec<String>,
    /// How far the agent's clock is ahead of the hub's, if they differ by a minute or more.
    pub clock_skew_seconds: Option<i64>,
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl Spoke {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == kind)
    }

    pub fn is_condition_true(&self, kind: &str) -> bool {
        self.status.as_ref().is_some_and(|status| status.is_condition_true(kind))
    }
}

impl SpokeStatus {
    /// Without other controllers' conditions, and with the hub's in a fixed order.
    pub fn hub_part(&self) -> Self {
        let find = |kind: &&str| self.conditions.iter().find(|condition| condition.type_ == *kind).cloned();
        Self { conditions: HUB_CONDITIONS.iter().filter_map(find).collect(), ..self.clone() }
    }

    pub fn is_condition_true(&self, kind: &str) -> bool {
        self.conditions.iter().any(|condition| condition.type_ == kind && condition.status == "True")
    }
}

/// The definition that the hub chart installs.
pub fn definition() -> serde_json::Result<CustomResourceDefinition> {
    let mut definition = serde_json::to_value(Spoke::crd())?;
    let schema = &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["properties"]["spec"]["default"] = json!({});
    let requires = |transport: &str| {
        json!({
            "rule": format!("!has(self.transport) || self.transport != '{transport}' || has(self.{transport})"),
            "message": format!("the {transport} transport needs spec.{transport}.address"),
        })
    };
    let no_private_key = json!({
        "rule": "!has(self.agentPublicKey) || !self.agentPublicKey.contains('PRIVATE KEY')",
        "message": "agentPublicKey holds a private key; `openssl pkey -pubout` prints its public half",
    });
    let one_way_to_join = json!({
        "rule": "!has(self.agentIssuer) || !has(self.agentPublicKey) || self.agentPublicKey == ''",
        "message": "agentIssuer and agentPublicKey exclude each other; remove one",
    });
    let names_keys = json!({
        "rule": "!has(self.agentIssuer) || has(self.agentIssuer.url) || has(self.agentIssuer.jwks)",
        "message": "agentIssuer needs url or jwks",
    });
    schema["properties"]["spec"]["x-kubernetes-validations"] =
        json!([requires("direct"), requires("konnectivity"), no_private_key, one_way_to_join, names_keys]);
    schema["x-kubernetes-validations"] = json!([
        {
            "rule": "self.metadata.name.matches('^[a-z0-9-]{1,63}$')",
            "message": "a cluster name is 1 to 63 lower-case letters, digits and hyphens",
        },
        {
            "rule": format!("!(self.metadata.name in {RESERVED_CLUSTER_NAMES:?})"),
            "message": "this name is a path of the Kubernetes API, so it cannot name a cluster",
        },
    ]);
    serde_json::from_value(definition)
}

#[cfg(test)]
mod tests {
    #[test]
    fn chart_crd_matches_the_generated_one() {
        crate::chart_crd::assert_matches("spokes", "spoke.rs", super::definition());
    }
}
