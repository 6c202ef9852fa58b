//! Updates the fleet index, and the tunnels' routes, when a Spoke, a Secret or the allowlist changes.

use std::{collections::BTreeSet, sync::Arc};

use spokegate_api::settings::HubSettings;
use spokegate_k8s::Reflector;
use spokegate_services::ExposedServices;
use spokegate_storage::hub_secret::HubSecret;
use spokegate_supervisor::{Cursor, changed, latest, publish_changes};
use spokegate_tunnel::Routes;
use tokio::sync::watch;

use super::{index::FleetIndex, parsed_spoke::ParsedSpoke};
use crate::metrics::Metrics;

pub struct Indexer {
    pub settings: Arc<HubSettings>,
    pub spokes: Reflector<ParsedSpoke>,
    pub secrets: Reflector<HubSecret>,
    pub exposed: watch::Receiver<Option<Arc<ExposedServices>>>,
    pub metrics: Metrics,
    pub cluster_sets: watch::Sender<Option<Arc<BTreeSet<String>>>>,
    pub index: watch::Sender<Option<FleetIndex>>,
    pub tunnel_routes: watch::Sender<Option<Routes>>,
}

impl Indexer {
    pub async fn run(mut self) {
        let mut cursor = Cursor::default();
        loop {
            self.update_index();
            self.publish_derived(&mut cursor);
            let has_work = self.index.borrow().as_ref().is_some_and(FleetIndex::has_outdated_entries);
            tokio::select! {
                () = tokio::task::yield_now(), if has_work => {}
                () = changed(&mut self.spokes) => {}
                () = changed(&mut self.secrets) => {}
                () = changed(&mut self.exposed) => {}
            }
        }
    }

    fn update_index(&mut self) {
        let exposed = latest(&mut self.exposed);
        let (spokes, secrets) = (self.spokes.borrow_and_update(), self.secrets.borrow_and_update());
        if let (Some(exposed), Some(spokes), Some(secrets)) = (exposed, spokes.synced(), secrets.synced()) {
            self.index.send_modify(|it| it.get_or_insert_default().update(&self.settings, &exposed, spokes, secrets));
        }
    }

    fn publish_derived(&self, cursor: &mut Cursor) {
        let Some(index) = &*self.index.borrow() else { return };
        let names = index.entries.changed_keys(cursor, self.tunnel_routes.borrow().iter().flat_map(|it| it.keys()));
        names.iter().for_each(|name| self.metrics.record_spoke(name, index.entries.get(name).map(Arc::as_ref)));
        let route = |name| {
            let route = index.entries.get(&name).map(|entry| entry.tunnel_route());
            (name, route)
        };
        publish_changes(&self.tunnel_routes, names.into_iter().map(route));
        self.metrics.record_fleet(&index.summary);
        let sets = || index.summary.cluster_sets.keys();
        if !self.cluster_sets.borrow().as_ref().is_some_and(|published| published.iter().eq(sets())) {
            self.cluster_sets.send_replace(Some(Arc::new(sets().cloned().collect())));
        }
    }
}
