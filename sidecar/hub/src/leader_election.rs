//! Leader election by a Lease. Only the leader runs the reconcilers of Spokes and the fleet CA, and `gc`.
//!
//! Every write is conditional on the version that it replaces, so two concurrent leaders only duplicate work.

use std::sync::Arc;

use spokegate_k8s::leader_election::LeaderElection;
use spokegate_supervisor::{GaugeGuard, spawn};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    context::{Context, Sources},
    fleet_ca, gc, spoke,
};

const LEASE: &str = "spokegate-hub";

/// Joins and renewals pause while there is no leader. User requests are still served.
pub fn start(ctx: Arc<Context>, sources: Sources) -> LeaderElection {
    LeaderElection::start(ctx.pod.clone(), LEASE, move || {
        tracing::info!("this replica is the leader");
        let tasks = [
            spawn("fleet CA reconciler", fleet_ca::run(ctx.clone(), sources.clone())),
            spawn("garbage collector", gc::run(ctx.clone(), sources.clone())),
            spawn("Spoke controller", spoke::controller::run(ctx.clone(), sources.clone())),
        ];
        (tasks.map(AbortOnDropHandle::new), GaugeGuard::new(&ctx.metrics.leader))
    })
}
