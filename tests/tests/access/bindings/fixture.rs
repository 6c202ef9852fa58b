//! An agent for each test, with values of its own. They share one API server, and a hub that has no other policies.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{Client, Cluster, Fleet, SPOKES, SharedFleet, eventually};

pub const POLICIES: &str = "/apis/spokegate.io/v1alpha1/accesspolicies";
pub const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

static FLEET: SharedFleet = SharedFleet::new(|| Fleet::builder().clusters(0).user("hub", "bea", &["binders"]));

/// A cluster, and the policy of the same name that selects it alone.
pub struct Case {
    pub fleet: &'static Fleet,
    pub cluster: Arc<Cluster>,
    pub name: &'static str,
}

impl Case {
    /// The cluster has not joined.
    pub async fn new(name: &'static str, values: Value) -> Result<Self> {
        let fleet = FLEET.get().await?;
        let cluster = fleet.add_cluster_on(name, &fleet.hub_api).await?;
        cluster.agent.configure(values).await?;
        let metadata = json!({"name": name, "labels": {"case": name}});
        fleet
            .hub_api
            .create(SPOKES, json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Spoke", "metadata": metadata}))
            .await?;
        Ok(Self { fleet, cluster, name })
    }

    pub async fn joined(name: &'static str, values: Value) -> Result<Self> {
        let case = Self::new(name, values).await?;
        case.fleet.join(name).await?;
        Ok(case)
    }

    pub async fn apply(&self, role: Value) -> Result<Value> {
        self.apply_spec(role, json!({"standing": true})).await
    }

    /// `spec` says whether it is standing. A null `role` is left out.
    pub async fn apply_spec(&self, role: Value, mut spec: Value) -> Result<Value> {
        spec["subjects"] = json!({"groups": ["binders"]});
        spec["clusterSelector"] = json!({"matchLabels": {"case": self.name}});
        if !role.is_null() {
            spec["role"] = role;
        }
        let (version, metadata) = ("spokegate.io/v1alpha1", json!({"name": self.name}));
        self.fleet
            .hub_api
            .apply(json!({"apiVersion": version, "kind": "AccessPolicy", "metadata": metadata, "spec": spec}))
            .await
    }

    pub async fn delete(&self) -> Result<()> {
        self.fleet.hub_api.delete(format!("{POLICIES}/{}", self.name)).await
    }

    /// Waits until the condition of the policy's present spec has this reason and text, and returns the status.
    pub async fn status(&self, reason: &str, text: &str) -> Result<Value> {
        eventually(&format!("the policy {} is {reason}: {text}", self.name), || async {
            let policy = self.fleet.hub_api.get(format!("{POLICIES}/{}", self.name)).await?;
            let condition = &policy["status"]["conditions"][0];
            let is_current = condition["observedGeneration"] == policy["metadata"]["generation"];
            let has_text = condition["message"].as_str().is_some_and(|message| message.contains(text));
            ensure!(is_current && condition["reason"] == reason && has_text, "{}", policy["status"]);
            Ok(policy["status"].clone())
        })
        .await
    }

    pub fn binding_name(&self) -> String {
        format!("spokegate-access:{}:{}", self.cluster.agent.namespace, self.name)
    }

    pub fn binding_path(&self, namespace: &str) -> String {
        format!("{RBAC}/namespaces/{namespace}/rolebindings/{}", self.binding_name())
    }

    /// The agent's bindings, each as `<namespace or *> <role> <subjects>`.
    pub async fn bindings(&self) -> Result<Vec<String>> {
        let mut all = Vec::new();
        for resource in ["clusterrolebindings", "rolebindings"] {
            let selector = format!("spokegate.io%2Fbound-by%3D{}", self.cluster.agent.namespace);
            let list = self.cluster.api.get(format!("{RBAC}/{resource}?labelSelector={selector}")).await?;
            for item in list["items"].as_array().context("no items")? {
                let subjects = item["subjects"].as_array().into_iter().flatten().map(|subject| &subject["name"]);
                let words = [&item["metadata"]["namespace"], &item["roleRef"]["name"]].into_iter().chain(subjects);
                all.push(Vec::from_iter(words.map(|word| word.as_str().unwrap_or("*"))).join(" "));
            }
        }
        Ok(all)
    }

    pub async fn wait_for_bindings(&self, expected: &[&str]) -> Result<()> {
        eventually(&format!("the bindings are {expected:?}"), || async {
            let bindings = self.bindings().await?;
            ensure!(bindings == expected, "they are {bindings:?}");
            Ok(())
        })
        .await
    }

    /// A subject of the policy.
    pub fn bea(&self) -> Client {
        self.fleet.client().token(self.fleet.hub_api.token("bea"))
    }

    /// Waits until bea's GET of `path` on the cluster has this status code.
    pub async fn wait_for_code(&self, path: &str, code: u16) -> Result<()> {
        eventually(&format!("{path} answers {code}"), || async {
            let response = self.bea().get(format!("/{}{path}", self.name)).send().await?;
            ensure!(response.status == code, "{response:?}");
            Ok(())
        })
        .await
    }
}

pub fn in_namespaces(role: &str, namespaces: &[&str]) -> Value {
    json!({"clusterRole": role, "namespaces": namespaces})
}

pub fn cluster_wide(role: &str) -> Value {
    json!({"clusterRole": role, "clusterWide": true})
}
