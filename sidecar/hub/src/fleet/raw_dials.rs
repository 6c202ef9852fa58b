//! Keeps the clients of the konnectivity port from a cluster that requires recording. No filter sees their bytes.

use std::{collections::BTreeSet, future::pending, sync::Arc};

use futures::FutureExt;
use spokegate_api::settings::RecordingMode;
use spokegate_supervisor::{Cursor, changed, spawn};
use spokegate_tunnel::LockWatch;
use spokegate_types::names::ClusterName;
use tokio::sync::watch;

use super::index::{FleetIndex, IndexReceiver};

/// Adds to `locks` that a raw dial is refused, or ended, once its cluster requires recording.
pub fn refuse_if_recorded(locks: LockWatch, mode: RecordingMode, index: IndexReceiver) -> LockWatch {
    let (sender, required) = watch::channel(BTreeSet::new());
    spawn("Spokes that require recording", follow_required(index.clone(), sender));
    Arc::new(move |certificate, cluster| {
        let (locked, mut required, cluster) = (locks(certificate, cluster), required.clone(), cluster.clone());
        let index = index.clone();
        let until_required = async move {
            // The set only wakes this task. It may lag behind the index.
            while mode != RecordingMode::Required && !index.borrow().as_ref().is_some_and(|it| requires(it, &cluster)) {
                if required.changed().await.is_err() {
                    pending().await
                }
            }
            format!("cluster \"{cluster}\" requires recording, and a raw connection cannot be recorded")
        };
        futures::future::select(locked, until_required.boxed()).map(|either| either.factor_first().0).boxed()
    })
}

fn requires(index: &FleetIndex, cluster: &ClusterName) -> bool {
    index.entries.get(cluster).is_some_and(|entry| entry.spoke.spec.recording == Some(RecordingMode::Required))
}

/// Spares each open connection a wake-up for every change in the fleet.
async fn follow_required(mut index: IndexReceiver, required: watch::Sender<BTreeSet<ClusterName>>) {
    let mut cursor = Cursor::default();
    loop {
        required.send_if_modified(|required| {
            let Some(index) = &*index.borrow_and_update() else { return false };
            let mut has_grown = false;
            for name in index.entries.changed_keys(&mut cursor, required.iter()) {
                match requires(index, &name) {
                    true => has_grown |= required.insert(name),
                    false => _ = required.remove(&name),
                }
            }
            has_grown
        });
        changed(&mut index).await;
    }
}
