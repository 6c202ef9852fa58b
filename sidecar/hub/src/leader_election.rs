//! Leader election by a Lease. Only the leader runs the reconcilers of Spokes and the fleet CA, and `gc`.
//!
//! Every write is conditional on what it replaces, so two replicas that both believe that they lead
//! waste work and harm nothing.

use std::{sync::Arc, time::Duration};

use kube_lease_manager::LeaseManagerBuilder;
use spokegate_supervisor::{backoff::Backoff, channel::changed};
use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    context::{Desk, Sources},
    fleet_ca::reconciler,
    gc,
    spoke::controller,
};

const LEASE: &str = "spokegate-hub";
/// Joins and renewals pause this long when a leader is killed. Requests do not.
const LEASE_SECONDS: u64 = 15;
const RENEW_MARGIN_SECONDS: u64 = 5;
/// With the API server gone, the Lease is left to run out.
const RELEASE_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct Candidacy {
    stop: CancellationToken,
    stopped: CancellationToken,
}

impl Candidacy {
    pub fn start(desk: Arc<Desk>, sources: Sources) -> Self {
        let candidacy = Self::default();
        let (stop, stopped) = (candidacy.stop.clone(), candidacy.stopped.clone().drop_guard());
        tokio::spawn(async move {
            if let Some(lease) = stop.run_until_cancelled(lease(&desk)).await {
                let (leads, holder) = lease.watch().await;
                stop.run_until_cancelled(serve(&desk, &sources, leads)).await;
                desk.metrics.leader.set(0);
                let _ = holder.await;
            }
            drop(stopped);
        });
        candidacy
    }

    pub async fn withdraw(&self) {
        self.stop.cancel();
        let _ = tokio::time::timeout(RELEASE_TIME, self.stopped.cancelled()).await;
    }
}

async fn lease(desk: &Desk) -> kube_lease_manager::LeaseManager {
    let mut backoff = Backoff::for_api_server();
    loop {
        let builder = LeaseManagerBuilder::new(desk.client.clone(), LEASE)
            .with_namespace(&desk.settings.namespace)
            .with_identity(&desk.replica)
            .with_duration(LEASE_SECONDS)
            .with_grace(RENEW_MARGIN_SECONDS);
        match builder.build().await {
            Ok(lease) => return lease,
            Err(error) => tracing::warn!(%error, "cannot read the Lease {LEASE}"),
        }
        backoff.wait().await;
    }
}

async fn serve(desk: &Arc<Desk>, sources: &Sources, mut leads: watch::Receiver<bool>) {
    loop {
        let is_leader = *leads.borrow_and_update();
        desk.metrics.leader.set(is_leader.into());
        // Dropping the set ends the term's tasks.
        let mut term = JoinSet::new();
        if is_leader {
            tracing::info!("this replica leads");
            term.spawn(reconciler::run(desk.clone(), sources.clone()));
            term.spawn(gc::run(desk.clone(), sources.clone()));
            term.spawn(controller::run(desk.clone(), sources.clone()));
        }
        changed(&mut leads).await;
    }
}
