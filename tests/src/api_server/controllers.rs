//! The parts of kube-controller-manager that a fleet needs, without the cost of running it.

use anyhow::Result;
use serde_json::{Value, json};

use crate::ApiServer;

const CLUSTER_ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";

impl ApiServer {
    /// With the `default` account and the CA ConfigMap that every namespace has.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        self.create_if_missing("/api/v1/namespaces", json!({"metadata": {"name": name}})).await?;
        let account = json!({"metadata": {"name": "default"}});
        self.create_if_missing(&format!("/api/v1/namespaces/{name}/serviceaccounts"), account).await?;
        let root_ca = json!({"metadata": {"name": "kube-root-ca.crt"}, "data": {"ca.crt": self.authority.pem}});
        self.create_if_missing(&format!("/api/v1/namespaces/{name}/configmaps"), root_ca).await
    }

    /// Fills in `view`, `edit` and `admin`; in that order, since each is part of the next.
    pub async fn aggregate_roles(&self) -> Result<()> {
        for role in ["view", "edit", "admin"] {
            let selector = format!("rbac.authorization.k8s.io%2Faggregate-to-{role}%3Dtrue");
            let parts = self.get(format!("{CLUSTER_ROLES}?labelSelector={selector}")).await?;
            let parts = parts["items"].as_array().into_iter().flatten();
            let rules: Vec<&Value> = parts.filter_map(|part| part["rules"].as_array()).flatten().collect();
            self.patch(format!("{CLUSTER_ROLES}/{role}"), json!({"rules": rules})).await?;
        }
        Ok(())
    }
}
