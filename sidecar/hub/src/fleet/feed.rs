//! Derives the state of the filter's feed from the fleet index, the transports and whether this replica may serve.

use std::sync::Arc;

use spokegate_envoy::feed::FeedState;
use spokegate_services::ExposedServices;
use spokegate_supervisor::{Cursor, DeltaMap, Readiness, changed, latest};
use spokegate_tunnel::Reachability;
use spokegate_types::{config::SpokeRoute, names::ClusterName};
use tokio::sync::watch;

use super::index::IndexReceiver;

pub async fn run(
    mut index: IndexReceiver,
    mut reachability: watch::Receiver<DeltaMap<ClusterName, Reachability>>,
    mut serving: Readiness,
    feed: watch::Sender<Option<FeedState>>,
) {
    let (mut entry_cursor, mut reachability_cursor) = (Cursor::default(), Cursor::default());
    let mut exposed = Arc::<ExposedServices>::default();
    loop {
        let refusal = latest(&mut serving).err();
        feed.send_if_modified(|published| {
            let (index, reachability) = (index.borrow_and_update(), reachability.borrow_and_update());
            let Some(index) = &*index else { return false };
            let mut is_modified = published.is_none();
            let state = published.get_or_insert_default();
            let mut names = index.entries.changed_keys(&mut entry_cursor, state.spokes.keys());
            names.extend(reachability.changed_keys(&mut reachability_cursor, state.spokes.keys()));
            for name in names {
                let Reachability { outage, pool_epoch } = reachability.get(&name).cloned().unwrap_or_default();
                let route = index.entries.get(&name).map(|it| SpokeRoute { outage, pool_epoch, ..it.filter_route() });
                is_modified |= state.spokes.set(name, route);
            }
            if !Arc::ptr_eq(&exposed, &index.exposed) {
                exposed = index.exposed.clone();
                is_modified |= state.services.set(exposed.services.as_slice().into());
            }
            state.refusal.set(refusal) | is_modified
        });
        tokio::select! {
            () = changed(&mut index) => {}
            () = changed(&mut reachability) => {}
            () = changed(&mut serving) => {}
        }
    }
}
