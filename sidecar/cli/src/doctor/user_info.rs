//! The caller, as the managed cluster sees them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct UserInfo {
    pub username: String,
    pub groups: Vec<String>,
}
