//! Applies Locks to the clients of the konnectivity port, whose connections pass no filter.

use std::{collections::BTreeMap, future::pending, sync::Arc};

use futures::FutureExt;
use kube::ResourceExt;
use spokegate_authn::client_ca::subject_names;
use spokegate_pki::bundle::Certificate;
use spokegate_supervisor::Cursor;
use spokegate_tunnel::LockWatch;
use spokegate_types::names::ClusterName;
use tokio::sync::watch;

use super::{
    lock::{LockInForce, Locks},
    sources::AccessSources,
};
use crate::fleet::index::IndexReceiver;

pub fn lock_watch(sources: &AccessSources, index: IndexReceiver) -> LockWatch {
    let locks = sources.locks.clone();
    Arc::new(move |certificate, cluster| {
        let names = Certificate::from_der(certificate).map(|certificate| subject_names(&certificate));
        let (locks, index, cluster) = (locks.clone(), index.clone(), cluster.clone());
        async move {
            let Some((user, mut groups)) = names else { return "the client certificate cannot be read".into() };
            groups.push("system:authenticated".into());
            until_locked(&user, &groups, &cluster, locks, index).await
        }
        .boxed()
    })
}

async fn until_locked(
    user: &str,
    groups: &[String],
    cluster: &ClusterName,
    mut locks: Locks,
    mut index: IndexReceiver,
) -> String {
    let (mut cursor, mut own) = (Cursor::default(), BTreeMap::<String, Arc<LockInForce>>::new());
    loop {
        match &*locks.borrow_and_update() {
            Some(all) => {
                for name in all.changed_keys(&mut cursor, own.keys()) {
                    match all.get(&name).filter(|lock| lock.rule.subjects.contains(user, groups)) {
                        Some(lock) => own.insert(name, lock.clone()),
                        None => own.remove(&name),
                    };
                }
            }
            None => return "this replica of the gateway has not read the Locks yet; try again".into(),
        }
        if let Some(refusal) = refusal(&own, cluster, &mut index) {
            return refusal;
        }
        tokio::select! {
            () = next_change(&mut locks) => {}
            // The cluster may get a label that one of them selects.
            () = next_change(&mut index), if !own.is_empty() => {}
        }
    }
}

fn refusal(
    own: &BTreeMap<String, Arc<LockInForce>>,
    cluster: &ClusterName,
    index: &mut IndexReceiver,
) -> Option<String> {
    let (index, no_labels) = (index.borrow_and_update(), BTreeMap::new());
    let entry = index.as_ref().and_then(|index| index.entries.get(cluster));
    let labels = entry.map_or(&no_labels, |entry| entry.spoke.labels());
    let (name, lock) = own.iter().find(|(_, lock)| lock.holds_now() && lock.rule.clusters.matches(labels))?;
    Some(lock.rule.refusal(name))
}

/// A connection's task is not one that the watchdog follows, as `changed` would have it.
async fn next_change<T>(receiver: &mut watch::Receiver<T>) {
    if receiver.changed().await.is_err() {
        pending().await
    }
}
