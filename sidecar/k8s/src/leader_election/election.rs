//! The election loop: acquires the Lease, syncs the caches, and renews until that fails.

use std::{future::pending, mem::take, time::Duration};

use spokegate_supervisor::spawn_finite;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::candidate::{Candidate, LeaseError};
use crate::{
    api_contact::ApiContact,
    leadership::{Deadline, Leadership},
    pod_context::PodContext,
    resync::RESYNC,
};

/// Between renewals, and between reads by the other replicas.
const RETRY_PERIOD: Duration = Duration::from_secs(2);
/// If the API server is unreachable, the Lease is left to expire.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

const NOT_RENEWED: &str = "it could not renew the Lease in time";

/// This replica's part in a leader election. It drives the pod's [`Leadership`].
#[derive(Clone, Default)]
pub struct LeaderElection {
    stop: CancellationToken,
    stopped: CancellationToken,
}

impl LeaderElection {
    /// `is_new_installation` says that no leader has ever acted, so that a missing Lease need not be waited out.
    pub fn start(
        pod: &PodContext,
        lease: &'static str,
        contact: ApiContact,
        is_new_installation: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        let election = Self::default();
        let (stop, stopped) = (election.stop.clone(), election.stopped.clone().drop_guard());
        let api = kube::Api::namespaced(pod.client.clone(), &pod.namespace);
        let (mut candidate, leadership) =
            (Candidate::new(api, lease, &pod.pod_name, Box::new(is_new_installation)), pod.leadership.clone());
        spawn_finite("leader election", async move {
            stop.run_until_cancelled(campaign(&mut candidate, &leadership, contact)).await;
            leadership.end();
            // A renewal that was cancelled in flight may conflict once.
            if let Err(LeaseError::Conflict) = candidate.release().await {
                let _ = candidate.release().await;
            }
            drop(stopped);
        });
        election
    }

    /// Stops leading, and releases the Lease.
    pub async fn release(&self) {
        self.stop.cancel();
        let _ = timeout(RELEASE_TIMEOUT, self.stopped.cancelled()).await;
    }
}

async fn campaign(candidate: &mut Candidate, leadership: &Leadership, mut contact: ApiContact) {
    let mut must_relist = false;
    loop {
        leadership.begin(acquire(candidate, &mut contact).await);
        must_relist |= take(&mut candidate.has_taken_over);
        let sync = async {
            // A watch can lag or hang unnoticed, and agents must not get what the last leader has already replaced.
            if must_relist {
                RESYNC.relist().await;
                must_relist = false;
            }
            leadership.set_synced();
            pending().await
        };
        let cause = tokio::select! {
            () = leadership.expired() => NOT_RENEWED,
            () = contact.stale() => "its caches are not current",
            cause = renew(candidate, leadership) => cause,
            never = sync => never,
        };
        leadership.end();
        tracing::warn!("this replica is no longer the leader: {cause}");
    }
}

async fn acquire(candidate: &mut Candidate, contact: &mut ApiContact) -> Deadline {
    loop {
        contact.synced().await;
        match candidate.try_hold().await {
            Ok(Some(deadline)) => return deadline,
            Ok(None) | Err(LeaseError::Conflict) => {}
            Err(error) => tracing::warn!(%error, "cannot acquire the Lease"),
        }
        sleep(RETRY_PERIOD).await;
    }
}

/// Returns why the term has ended.
async fn renew(candidate: &mut Candidate, leadership: &Leadership) -> &'static str {
    let mut sent = Instant::now();
    loop {
        sleep_until(sent + RETRY_PERIOD).await;
        sent = Instant::now();
        match candidate.try_hold().await {
            Ok(Some(deadline)) if !candidate.has_taken_over => {
                if !leadership.extend(deadline) {
                    return NOT_RENEWED;
                }
            }
            Ok(_) | Err(LeaseError::Conflict) => return "the Lease was deleted or has another holder",
            Err(error) => tracing::warn!(%error, "cannot renew the Lease"),
        }
    }
}
