//! Leader election by a Lease. Only the leader runs the reconcilers of Spokes, AccessPolicies and the fleet CA, and `gc`.

use std::{future::pending, sync::Arc};

use spokegate_k8s::{ApiContact, leader_election::LeaderElection};
use spokegate_storage::fleet_ca::NAME as FLEET_CA;
use spokegate_supervisor::{GaugeGuard, spawn};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    access_policy,
    context::{Context, Sources},
    fleet_ca, gc, spoke,
};

pub const LEASE: &str = "spokegate-hub";

/// Joins and renewals pause while there is no leader. User requests are still served.
pub fn start(ctx: Arc<Context>, sources: Sources, contact: ApiContact) -> LeaderElection {
    let secrets = sources.secrets.clone();
    // The first leader begins by creating the fleet CA.
    let is_new_installation = move || secrets.borrow().synced().is_some_and(|all| all.get(FLEET_CA).is_none());
    let election = LeaderElection::start(&ctx.pod, LEASE, contact, is_new_installation);
    spawn("leader", ctx.pod.leadership.clone().while_leading(move || lead(ctx.clone(), sources.clone())));
    election
}

async fn lead(ctx: Arc<Context>, sources: Sources) {
    tracing::info!("this replica is the leader");
    let leadership = &ctx.pod.leadership;
    let policies = access_policy::cache::watch(&ctx.pod.client);
    let tasks = [
        spawn("fleet CA reconciler", leadership.fence(fleet_ca::run(ctx.clone(), sources.clone()))),
        spawn("garbage collector", leadership.fence(gc::run(ctx.clone(), sources.clone()))),
        spawn(
            "AccessPolicy reconciler",
            leadership.fence(access_policy::reconciler::run(ctx.clone(), sources.clone(), policies.clone())),
        ),
        spawn("Spoke controller", leadership.fence(spoke::controller::run(ctx.clone(), sources, policies))),
    ];
    let _guards = (tasks.map(AbortOnDropHandle::new), GaugeGuard::new(&ctx.metrics.leader));
    pending().await
}
