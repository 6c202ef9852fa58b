//! The JSON of `/_fleet/access/check`, which explains the decision on one user and one cluster.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AccessCheck {
    pub user: String,
    pub cluster: String,
    /// Those that hold.
    pub locks: Vec<CheckedLock>,
    pub policies: Vec<CheckedPolicy>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckedLock {
    pub name: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckedPolicy {
    pub name: String,
    pub granted: bool,
    /// The approved AccessRequest by which it is granted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    pub reason: String,
}
