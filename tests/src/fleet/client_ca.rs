//! Making the hub trust the certificates of callers.

use anyhow::Result;
use serde_json::json;

use crate::{Authority, Fleet};

impl Fleet {
    /// Adds a labelled ConfigMap with this CA, and returns its path.
    pub async fn trust_callers_of(&self, authority: &Authority) -> Result<String> {
        let path = format!("/api/v1/namespaces/{}/configmaps", self.hub.namespace);
        let metadata = json!({"generateName": "callers-", "labels": {"spokegate.io/client-ca": "true"}});
        let created =
            self.hub_api.create(&path, json!({"metadata": metadata, "data": {"ca.crt": authority.pem}})).await?;
        Ok(format!("{path}/{}", created["metadata"]["name"].as_str().unwrap_or_default()))
    }
}
