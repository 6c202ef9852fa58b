//! The run that creates one AccessPolicy for every cluster, and waits until all have bound its role.

use std::{
    collections::BTreeSet,
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_agent::role_bindings::{Binding, BindingStore, Observed, StoreError, StoredBinding};
use spokegate_tests::{Fleet, eventually_within, usage::cpu_seconds};

use crate::{
    connected::{call_each, register, start_agents},
    hub::{self, TIMEOUT, pids, settle, wait_for_metric, writes, writes_to},
    results::{Results, record},
};

const POLICIES: &str = "/apis/spokegate.io/v1alpha1/accesspolicies";
/// The one role that a simulated agent's values allow.
pub const ROLE: &str = "view";
/// What a call to a managed cluster's API server is assumed to take.
const API_LATENCY: Duration = Duration::from_millis(20);

pub async fn measure(spokes: usize, idle: Duration) -> Result<Results> {
    let fleet = hub::start(Fleet::builder().name(&format!("scale-{spokes}-policy"))).await?;
    let (pod, mut results) = (fleet.hub.pod(0), Results::new());
    record(&mut results, "spokes", spokes as f64);
    let bundles = register(&fleet, 0..spokes).await?;
    let _agents = start_agents(&fleet, "policy", &bundles)?;
    wait_for_metric(&pod, "spokegate_spokes{state=\"ready\"}", spokes).await?;
    call_each(&fleet, &bundles).await?;

    let (writes_before, cpu, start) = (settle(&fleet).await?, cpu_seconds(&pids(&pod)?)?, Instant::now());
    let role = json!({"clusterRole": ROLE, "clusterWide": true});
    let spec = json!({"subjects": {"groups": ["dev"]}, "allClusters": true, "role": role, "standing": true});
    let (version, metadata) = ("spokegate.io/v1alpha1", json!({"name": "everywhere"}));
    let policy = json!({"apiVersion": version, "kind": "AccessPolicy", "metadata": metadata, "spec": spec});
    fleet.hub_api.create(POLICIES, policy).await?;
    eventually_within(TIMEOUT, "every cluster binds the role", || async {
        let status = fleet.hub_api.get(format!("{POLICIES}/everywhere")).await?["status"].take();
        ensure!(status["inForce"] == spokes, "{status}");
        Ok(())
    })
    .await?;
    record(&mut results, "seconds until all have bound the policy", start.elapsed().as_secs_f64());
    record(&mut results, "seconds of the hub's CPU for that", cpu_seconds(&pids(&pod)?)? - cpu);
    let settled = settle(&fleet).await?;
    record(&mut results, "writes a cluster", (settled - writes_before) / spokes as f64);
    // One of them created it.
    record(&mut results, "writes of the policy's status", writes_to(&fleet, &["accesspolicies"]).await? - 1.0);
    tokio::time::sleep(idle).await;
    record(&mut results, "idle writes, but for the Lease", writes(&fleet).await? - settled);

    // A report that the new leader dropped, even for a moment, would be a write, and would end streams.
    pod.kill();
    pod.start().await?;
    call_each(&fleet, &bundles).await?;
    wait_for_metric(&pod, "spokegate_leader", 1).await?;
    record(&mut results, "writes after kill", settle(&fleet).await? - settled);
    Ok(results)
}

/// Stands in for a simulated agent's API server.
#[derive(Default)]
pub struct MemoryBindings(Mutex<BTreeSet<Binding>>);

impl BindingStore for MemoryBindings {
    async fn observe(&self) -> Result<Observed, StoreError> {
        tokio::time::sleep(API_LATENCY).await;
        let stored = |binding| StoredBinding { binding, uid: String::new(), is_intact: true, is_deleted: false };
        Ok(Observed { bindings: self.bindings().iter().cloned().map(stored).collect(), namespaces: BTreeSet::new() })
    }

    async fn create(&self, binding: &Binding) -> Result<(), StoreError> {
        // A real agent reads twice, and then writes.
        tokio::time::sleep(3 * API_LATENCY).await;
        self.bindings().insert(binding.clone());
        Ok(())
    }

    async fn delete(&self, stored: &StoredBinding) -> Result<(), StoreError> {
        tokio::time::sleep(API_LATENCY).await;
        self.bindings().remove(&stored.binding);
        Ok(())
    }

    async fn changed(&mut self) {
        spokegate_supervisor::idle(std::future::pending()).await
    }
}

impl MemoryBindings {
    fn bindings(&self) -> std::sync::MutexGuard<'_, BTreeSet<Binding>> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}
