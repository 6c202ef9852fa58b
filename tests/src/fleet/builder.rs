//! The options of a fleet.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{ApiOptions, Version, chart::merge, release::Installer};

#[derive(Clone)]
pub struct Builder {
    pub(super) name: Option<String>,
    /// `None` is this checkout's.
    pub(super) version: Option<Version>,
    pub(super) installer: Installer,
    pub(super) clusters: usize,
    /// `None` is one replica with no load balancer.
    pub(super) hub_replicas: Option<usize>,
    pub(super) agent_replicas: usize,
    pub(super) workers: usize,
    pub(super) audit_store: bool,
    pub(super) hub_values: Value,
    pub(super) agent_values: Value,
    pub(super) per_cluster: BTreeMap<String, ClusterOptions>,
}

/// The options for `hub`, or for one managed cluster.
#[derive(Clone, Default)]
pub(super) struct ClusterOptions {
    pub api: ApiOptions,
    pub agent_values: Value,
    pub spoke_spec: Option<Value>,
    pub recorded: bool,
}

impl Builder {
    pub(super) fn new() -> Self {
        let builder = Self {
            name: None,
            version: None,
            installer: Installer::Apply,
            clusters: 1,
            hub_replicas: None,
            agent_replicas: 1,
            workers: 1,
            audit_store: false,
            hub_values: json!({}),
            // How a process on loopback becomes a Service.
            agent_values: json!({"allowExternalName": true}),
            per_cluster: BTreeMap::new(),
        };
        builder.user("hub", "alice", &["dev", "ops"])
    }

    /// The name of its folder in `.run/logs`.
    pub fn name(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Of the CLI, and at first of the hub and of each agent: see [`crate::Release::set_version`].
    pub fn version(self, version: Version) -> Self {
        Self { version: Some(version), ..self }
    }

    /// Each chart becomes a Helm release, and a change of values a `helm upgrade --reset-then-reuse-values`.
    pub fn helm_releases(self) -> Self {
        Self { installer: Installer::Helm, ..self }
    }

    /// They are named `cluster1`, `cluster2` and so on.
    pub fn clusters(self, clusters: usize) -> Self {
        Self { clusters, ..self }
    }

    /// Puts load balancers in front of the hub, even for one replica, so that more can be added.
    pub fn hub_replicas(self, replicas: usize) -> Self {
        Self { hub_replicas: Some(replicas), ..self }
    }

    pub fn agent_replicas(self, agent_replicas: usize) -> Self {
        Self { agent_replicas, ..self }
    }

    /// Worker threads of each Envoy.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    pub fn hub_values(mut self, values: Value) -> Self {
        merge(&mut self.hub_values, values);
        self
    }

    pub fn agent_values(mut self, values: Value) -> Self {
        merge(&mut self.agent_values, values);
        self
    }

    pub fn agent_values_for(self, cluster: &str, values: Value) -> Self {
        self.change(cluster, |options| merge(&mut options.agent_values, values))
    }

    pub fn spoke_spec(self, cluster: &str, spec: Value) -> Self {
        self.change(cluster, |options| options.spoke_spec = Some(spec))
    }

    /// More flags for the kube-apiserver of `hub` or of a cluster.
    pub fn api_flags(self, cluster: &str, flags: &[impl AsRef<str>]) -> Self {
        self.change(cluster, |options| options.api.flags.extend(flags.iter().map(|flag| flag.as_ref().into())))
    }

    /// A user with a static token, on `hub` or on a cluster.
    pub fn user(self, cluster: &str, name: &str, groups: &[&str]) -> Self {
        self.change(cluster, |options| {
            drop(options.api.users.insert(name.into(), groups.iter().map(|&g| g.into()).collect()))
        })
    }

    /// The cluster's agent reaches its API server through a [`crate::Recorder`].
    pub fn record_api(self, cluster: &str) -> Self {
        self.change(cluster, |options| options.recorded = true)
    }

    fn change(mut self, cluster: &str, change: impl FnOnce(&mut ClusterOptions)) -> Self {
        change(self.per_cluster.entry(cluster.into()).or_default());
        self
    }

    pub(super) fn cluster_options(&self, name: &str) -> ClusterOptions {
        self.per_cluster.get(name).cloned().unwrap_or_default()
    }
}
