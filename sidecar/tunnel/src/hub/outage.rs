//! Finds out when a cluster's outage starts and ends, so that its callers need not wait for a dial.

use std::{sync::Arc, time::Duration};

use spokegate_supervisor::idle;
use spokegate_types::names::ClusterName;
use tokio::time::{Instant, sleep, sleep_until};

use super::{dial::DialScope, dial_error::DialError, shared::Shared};
use crate::route::DialTarget;

/// Between these, a probe waits a tenth of the outage so far.
const MIN_PROBE_INTERVAL: Duration = Duration::from_millis(100);
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(5);

/// Marks a cluster as offline when its wait for a tunnel ends.
pub(super) async fn expire_tunnel_waits(shared: Arc<Shared>) {
    loop {
        match shared.registry.expire_tunnel_waits() {
            Some(next) => idle(sleep_until(next)).await,
            None => idle(shared.registry.tunnel_lost.notified()).await,
        }
    }
}

/// Publishes the cause of a failed dial for user traffic, and dials the cluster again until that succeeds.
pub(super) fn record_dial_failure(shared: &Arc<Shared>, cluster: &ClusterName, error: &DialError) {
    if shared.registry.record_dial_failure(cluster, error) && shared.registry.claim_probe(cluster) {
        shared.tasks.spawn_isolated(probe(shared.clone(), cluster.clone()));
    }
}

async fn probe(shared: Arc<Shared>, cluster: ClusterName) {
    let start = Instant::now();
    loop {
        sleep((start.elapsed() / 10).clamp(MIN_PROBE_INTERVAL, MAX_PROBE_INTERVAL)).await;
        if shared.registry.end_probe_if_recovered(&cluster) {
            return;
        }
        if let Err(error) = shared.dial(&cluster, &DialTarget::Data, DialScope::AnyTransport).await {
            shared.registry.record_dial_failure(&cluster, &error);
        }
    }
}
