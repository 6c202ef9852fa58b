//! The JSON of `/_fleet/streams`, which the replicas' sidecars also exchange.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StreamList {
    /// From the oldest to the newest.
    pub streams: Vec<OpenStream>,
    /// Each reason why streams may be missing, such as a replica that did not answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub incomplete: Vec<String>,
    /// Whether other people's streams are listed only for some clusters, or for none.
    #[serde(default)]
    pub narrowed: bool,
}

/// But for `time` and `replica`, these are fields of the stream's audit record. One that it lacks is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OpenStream {
    /// When it started, in RFC 3339.
    pub time: String,
    pub replica: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    #[serde(rename = "auditID")]
    pub audit_id: String,
    pub sign_in: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub user: String,
    #[serde(rename = "as", skip_serializing_if = "String::is_empty")]
    pub impersonated: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    pub path: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub verb: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub container: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub service: String,
}

impl OpenStream {
    /// `user` is a name of the hub. The same name in a token that passes through is a managed cluster's.
    pub fn belongs_to(&self, user: &str) -> bool {
        self.user == user && self.sign_in != "passThrough"
    }
}

/// Which streams a sidecar lists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StreamSelector {
    pub user: Option<String>,
    /// Separated by commas.
    pub clusters: Option<String>,
}

impl StreamSelector {
    pub fn matches(&self, stream: &OpenStream) -> bool {
        self.user.as_ref().is_none_or(|user| *user == stream.user)
            && self.clusters.as_ref().is_none_or(|names| names.split(',').any(|name| name == stream.cluster))
    }
}
