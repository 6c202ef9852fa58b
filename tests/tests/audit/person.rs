//! A ServiceAccount of the hub, with no right on its API server, and a context that leads through the gateway.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;

pub struct Person {
    pub name: String,
    pub client: Client,
    pub cli: Tool,
}

impl Person {
    pub async fn new(fleet: &Fleet, account: &str) -> Result<Self> {
        Self::at(fleet, account, fleet.users_address).await
    }

    pub async fn at(fleet: &Fleet, account: &str, replica: SocketAddr) -> Result<Self> {
        let token = fleet.hub_api.service_account_token("default", account, &[]).await?;
        let config = kubeconfig("cluster1", replica, &fleet.ca_file(), json!({"token": token}));
        let config = config.replace(&replica.to_string(), &format!("{replica}/cluster1"));
        let cli = fleet.spokegate().env("KUBECONFIG", fleet.file(&format!("{account}.kubeconfig"), &config)?);
        let name = format!("system:serviceaccount:default:{account}");
        Ok(Self { name, client: fleet.client().at(replica).token(token), cli })
    }

    /// Binds a ClusterRole, and waits until the hub's API server gives this verb on this resource and cluster.
    pub async fn bind(&self, fleet: &Fleet, role: &str, [verb, resource, name]: [&str; 3]) -> Result<String> {
        let binding = fleet.hub_api.bind(None, role, "User", &self.name).await?;
        let attributes = json!({"verb": verb, "group": "spokegate.io", "resource": resource, "name": name});
        let review = json!({"spec": {"user": self.name, "resourceAttributes": attributes}});
        eventually("the binding holds", || async {
            let answer = fleet.hub_api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review.clone());
            ensure!(answer.await?["status"]["allowed"] == true);
            Ok(())
        })
        .await?;
        Ok(binding)
    }

    /// Gives a verb on a resource, for one cluster.
    pub async fn grant(&self, fleet: &Fleet, right @ [verb, resource, cluster]: [&str; 3]) -> Result<String> {
        let name = format!("{resource}-{cluster}-{}", self.name.replace(':', "-"));
        let rule = json!({"apiGroups": ["spokegate.io"], "resources": [resource], "resourceNames": [cluster], "verbs": [verb]});
        let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": name}));
        let role = json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": [rule]});
        fleet.hub_api.apply(role).await?;
        self.bind(fleet, &name, right).await
    }

    /// What a command prints with `-o json`, line by line.
    pub async fn json(&self, args: &[&str]) -> Result<Vec<Value>> {
        let lines = self.cli.run(args.iter().chain(&["-o", "json"])).await?;
        Ok(lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    }
}
