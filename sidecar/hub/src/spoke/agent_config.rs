//! One agent's configuration during a control session. Most sessions only compare its digest, so the allowlist is
//! copied only when an update is sent.

use std::sync::Arc;

use serde_json::{Value, json};
use spokegate_api::{format, json_size};
use spokegate_control::{
    messages::{AgentConfigUpdate, MAX_CONFIG_BYTES},
    roles::Roles,
};
use spokegate_services::{ExposedServices, ServicePolicy};

use crate::fleet::{entry::SpokeEntry, index::FleetIndex};

/// Room for a certificate.
const MARGIN_BYTES: usize = 8 * 1024;

pub struct AgentConfig {
    /// Has a digest of the exposed Services in their place.
    pub summary: AgentConfigUpdate,
    /// Why nothing is exposed.
    pub problem: Option<String>,
    hosts: ServicePolicy,
    exposed: Arc<ExposedServices>,
    cluster_sets: Vec<String>,
}

impl AgentConfig {
    /// `with_policy` makes an update around a service policy.
    pub fn new(
        index: &FleetIndex,
        entry: &SpokeEntry,
        roles: &Roles,
        with_policy: impl Fn(Value) -> AgentConfigUpdate,
    ) -> Self {
        let (hosts, services) =
            (index.identifiers.service_policy(&entry.name), index.policy_digests.get(&entry.cluster_sets));
        let (summary, cluster_sets) = (with_policy(json!([hosts, services.hash])), entry.cluster_sets.clone());
        if format::write(&summary).len() + services.bytes + json_size(roles) <= MAX_CONFIG_BYTES - MARGIN_BYTES {
            return Self { summary, problem: None, hosts, exposed: index.exposed.clone(), cluster_sets };
        }
        // Renewals must continue, so an empty service policy is sent instead.
        let problem =
            Some(format!("nothing is exposed, as the list for this cluster exceeds {MAX_CONFIG_BYTES} bytes"));
        Self {
            summary: with_policy(Value::Null),
            problem,
            hosts: Default::default(),
            exposed: Arc::default(),
            cluster_sets,
        }
    }

    pub fn to_update(&self) -> AgentConfigUpdate {
        let services = self.exposed.for_cluster_sets(&self.cluster_sets).flat_map(serde_json::to_value).collect();
        AgentConfigUpdate {
            service_policy: json!(ServicePolicy { services, ..self.hosts.clone() }),
            ..self.summary.clone()
        }
    }
}
