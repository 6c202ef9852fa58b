//! Leader election on a `coordination.k8s.io` Lease.

use std::time::Duration;

use kube_lease_manager::{LeaseManager, LeaseManagerBuilder};
use spokegate_supervisor::{Backoff, changed, idle, latest, spawn_finite};
use tokio_util::sync::CancellationToken;

use crate::pod_context::PodContext;

/// The failover time if the leader is killed.
const LEASE_SECONDS: u64 = 15;
const RENEW_MARGIN_SECONDS: u64 = 5;
/// If the API server is unreachable, the Lease is left to expire.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// This replica's part in a leader election.
#[derive(Clone, Default)]
pub struct LeaderElection {
    stop: CancellationToken,
    stopped: CancellationToken,
}

impl LeaderElection {
    /// What `on_started_leading` returns is dropped when this replica stops leading.
    pub fn start<T: Send>(
        pod: PodContext,
        lease: &'static str,
        on_started_leading: impl Fn() -> T + Send + Sync + 'static,
    ) -> Self {
        let election = Self::default();
        let (stop, stopped) = (election.stop.clone(), election.stopped.clone().drop_guard());
        spawn_finite("leader election", async move {
            if let Some(manager) = stop.run_until_cancelled(lease_manager(&pod, lease)).await {
                let (mut is_leader, renewal) = manager.watch().await;
                // Dropping this drops `is_leader`, which makes the manager release the Lease.
                let lead = async move {
                    loop {
                        let _leader_guard = latest(&mut is_leader).then(&on_started_leading);
                        changed(&mut is_leader).await;
                    }
                };
                stop.run_until_cancelled(lead).await;
                let _ = idle(renewal).await;
            }
            drop(stopped);
        });
        election
    }

    /// Stops leading, and releases the Lease.
    pub async fn release(&self) {
        self.stop.cancel();
        let _ = tokio::time::timeout(RELEASE_TIMEOUT, self.stopped.cancelled()).await;
    }
}

async fn lease_manager(pod: &PodContext, lease: &str) -> LeaseManager {
    let mut backoff = Backoff::for_api_server();
    loop {
        let builder = LeaseManagerBuilder::new(pod.client.clone(), lease)
            .with_namespace(&pod.namespace)
            .with_identity(&pod.pod_name)
            .with_duration(LEASE_SECONDS)
            .with_grace(RENEW_MARGIN_SECONDS);
        match builder.build().await {
            Ok(manager) => return manager,
            Err(error) => tracing::warn!(%error, "cannot read the Lease {lease}"),
        }
        backoff.wait().await;
    }
}
