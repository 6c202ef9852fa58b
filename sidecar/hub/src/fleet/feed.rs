//! Derives the state of the filter's feed from the fleet index, the access rules, the transports and whether this
//! replica may serve.

use std::sync::Arc;

use kube::ResourceExt;
use spokegate_envoy::feed::FeedState;
use spokegate_services::ExposedServices;
use spokegate_supervisor::{Cursor, DeltaMap, Readiness, changed, latest};
use spokegate_tunnel::Reachability;
use spokegate_types::{config::SpokeRoute, names::ClusterName};
use tokio::sync::watch;

use super::{entry::SpokeEntry, index::IndexReceiver};
use crate::access::{AccessSources, RuleReader};

pub async fn run(
    mut index: IndexReceiver,
    mut reachability: watch::Receiver<DeltaMap<ClusterName, Reachability>>,
    mut access: AccessSources,
    mut serving: Readiness,
    feed: watch::Sender<Option<FeedState>>,
) {
    let (mut entry_cursor, mut reachability_cursor) = (Cursor::default(), Cursor::default());
    let mut exposed = Arc::<ExposedServices>::default();
    let mut rules = RuleReader::default();
    loop {
        let refusal = latest(&mut serving).err();
        feed.send_if_modified(|published| {
            let (index, reachability) = (index.borrow_and_update(), reachability.borrow_and_update());
            let (true, Some(index)) = (RuleReader::is_listed(&mut access), &*index) else { return false };
            let mut is_modified = published.is_none();
            let state = published.get_or_insert_default();
            let mut names = index.entries.changed_keys(&mut entry_cursor, state.spokes.keys());
            names.extend(reachability.changed_keys(&mut reachability_cursor, state.spokes.keys()));
            let changes = rules.update(&mut access, &mut state.rules);
            is_modified |= changes.has_any;
            if changes.affects_labels {
                names.extend(index.entries.keys().cloned());
            }
            for name in names {
                let Reachability { outage, pool_epoch, is_slow } = reachability.get(&name).cloned().unwrap_or_default();
                let route = |entry: &Arc<SpokeEntry>| {
                    let labels = rules.labels(entry.spoke.labels());
                    SpokeRoute {
                        outage,
                        pool_epoch,
                        labels,
                        compresses: entry.compresses(is_slow),
                        ..entry.filter_route()
                    }
                };
                let route = index.entries.get(&name).map(route);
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
            () = access.changed() => {}
            () = changed(&mut serving) => {}
        }
    }
}
