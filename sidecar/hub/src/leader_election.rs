//! Leader election by a Lease. Only the leader runs the reconcilers of Spokes and the fleet CA, and `gc`.
//!
//! Every write is conditional on what it replaces, so two replicas that both believe that they lead
//! waste work and harm nothing.

use std::sync::Arc;

use spokegate_k8s::leader_election::LeaderElection;
use spokegate_supervisor::tasks::GaugeGuard;
use tokio::task::JoinSet;

use crate::{
    context::{Desk, Sources},
    fleet_ca::reconciler,
    gc,
    spoke::controller,
};

const LEASE: &str = "spokegate-hub";

/// Joins and renewals pause while there is no leader. Requests do not.
pub fn start(desk: Arc<Desk>, sources: Sources) -> LeaderElection {
    LeaderElection::start(desk.pod.clone(), LEASE, move || {
        tracing::info!("this replica leads");
        let mut tasks = JoinSet::new();
        tasks.spawn(reconciler::run(desk.clone(), sources.clone()));
        tasks.spawn(gc::run(desk.clone(), sources.clone()));
        tasks.spawn(controller::run(desk.clone(), sources.clone()));
        (tasks, GaugeGuard::new(&desk.metrics.leader))
    })
}
