//! Rebuilds the fleet index, and the route tables derived from it, when a Spoke or Secret changes.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use kube::core::DeserializeGuard;
use spokegate_api::{
    settings::HubSettings,
    spoke::{self, Spoke},
};
use spokegate_k8s::Reflector;
use spokegate_services::ExposedServices;
use spokegate_storage::hub_secret::HubSecret;
use spokegate_supervisor::{changed, latest, publish};
use spokegate_tunnel::Routes;
use spokegate_types::names::EnrolmentId;
use tokio::sync::watch;

use super::index::{FleetIndex, SpokeRoutes};
use crate::metrics::Metrics;

pub struct Indexer {
    pub settings: Arc<HubSettings>,
    pub spokes: Reflector<Spoke>,
    pub secrets: Reflector<HubSecret>,
    pub exposed: watch::Receiver<Option<Arc<ExposedServices>>>,
    pub metrics: Metrics,
    pub cluster_sets: watch::Sender<Option<Arc<BTreeSet<String>>>>,
    pub index: watch::Sender<Option<Arc<FleetIndex>>>,
    pub tunnel_routes: watch::Sender<Option<Arc<Routes>>>,
    pub filter_routes: watch::Sender<Option<Arc<SpokeRoutes>>>,
    /// Void enrolments that are not yet marked so in their Secrets.
    pub voided: BTreeSet<EnrolmentId>,
}

impl Indexer {
    pub async fn run(mut self) {
        loop {
            let start = Instant::now();
            self.rebuild();
            // Each rebuild reads the whole fleet. Sleeping limits a burst of changes to a fifth of a core.
            tokio::time::sleep((start.elapsed() * 4).min(Duration::from_secs(1))).await;
            tokio::select! {
                () = changed(&mut self.spokes) => {}
                () = changed(&mut self.secrets) => {}
                () = changed(&mut self.exposed) => {}
            }
        }
    }

    fn rebuild(&mut self) -> Option<()> {
        let (spokes, secrets) = (latest(&mut self.spokes), latest(&mut self.secrets));
        let exposed = latest(&mut self.exposed);
        let spokes = spokes.synced()?;
        let sets = spokes.values().filter_map(|it| it.metadata.labels.as_ref()?.get(spoke::CLUSTER_SET_LABEL));
        publish(&self.cluster_sets, Some(Arc::new(sets.cloned().collect())));

        let index = Arc::new(FleetIndex::derive(&self.settings, &*exposed?, spokes, secrets.synced()?, &self.voided));
        self.voided = index.entries.values().filter_map(|it| Some(it.newly_void()?.id.clone())).collect();
        self.metrics.record_fleet(&index);
        publish(&self.index, Some(index.clone()));
        let tunnel_routes = index.entries.iter().map(|(name, entry)| (name.clone(), entry.tunnel_route()));
        publish(&self.tunnel_routes, Some(Arc::new(tunnel_routes.collect())));
        let filter_routes = index.entries.iter().map(|(name, entry)| (name.clone(), entry.filter_route()));
        publish(&self.filter_routes, Some(Arc::new(filter_routes.collect())));
        Some(())
    }
}

/// Skips a Spoke that does not deserialize, such as one from a later release, so that it does not fail the list.
pub fn parse_spoke(spoke: DeserializeGuard<Spoke>) -> Option<Spoke> {
    let read =
        spoke.0.inspect_err(|bad| tracing::warn!(spoke = bad.metadata.name, "cannot read a Spoke: {}", bad.error));
    let mut spoke = read.ok()?;
    spoke.metadata.managed_fields = None;
    // Another controller's finalizer must not keep a deleted cluster reachable.
    spoke.metadata.deletion_timestamp.is_none().then_some(spoke)
}
