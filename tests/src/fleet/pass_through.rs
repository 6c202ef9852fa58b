//! Calls with a managed cluster's own tokens.

use anyhow::Result;
use serde_json::json;

use crate::{Builder, Fleet, eventually};

impl Builder {
    /// Each agent lets every ServiceAccount of its cluster pass through.
    pub fn pass_through(self) -> Self {
        self.agent_values(json!({"passThrough": {"serviceAccounts": ["*/*"]}}))
    }
}

impl Fleet {
    /// A token of a ServiceAccount of `cluster`, once the gateway lets it through.
    pub async fn passing_token(&self, cluster: &str, namespace: &str, name: &str) -> Result<String> {
        let token = self.cluster(cluster).api.service_account_token(namespace, name, &[]).await?;
        for pod in self.hub.pods() {
            let client = self.client().at(pod.addresses.users).token(&token);
            eventually("the token passes through", || async {
                client.get(format!("/{cluster}/api")).send().await?.ok()
            })
            .await?;
        }
        Ok(token)
    }
}
