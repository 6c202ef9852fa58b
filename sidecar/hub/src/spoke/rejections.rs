//! Records what a replica refuses. Each one does, not only the leader, which may not have seen it.

use std::{sync::Arc, time::SystemTime};

use kube::{Resource, runtime::events::EventType};
use spokegate_api::{cluster_uid::WrongCluster, spoke::WRONG_CLUSTER};
use spokegate_storage::{enrolment::Enrolment, hub_secret::enrolment_secret};
use spokegate_supervisor::{
    backoff::Backoff,
    channel::{changed, latest},
};
use tokio::sync::{
    broadcast::{self, error::RecvError},
    watch,
};

use crate::{context::Desk, fleet::index::Roster};

/// Marks an enrolment as void once its Spoke has named another key, so that naming the old one revives nothing.
pub async fn void_enrolments(desk: Arc<Desk>, mut roster: watch::Receiver<Option<Arc<Roster>>>) {
    let mut backoff = Backoff::for_api_server();
    loop {
        let (fleet, mut has_failed) = (latest(&mut roster).unwrap_or_default(), false);
        for member in fleet.members.values() {
            let Some(held) = member.newly_void() else { continue };
            let voided = Enrolment { voided_at: Some(SystemTime::now()), ..held.clone() };
            let secret = enrolment_secret(member.enrolment_record.as_deref(), &member.name, &voided);
            has_failed |= desk.write(secret).await.inspect_err(|error| desk.failed(error)).is_err();
        }
        drop(fleet);
        if has_failed {
            backoff.wait().await;
        } else {
            backoff.reset();
            changed(&mut roster).await;
        }
    }
}

pub async fn announce_wrong_clusters(
    desk: Arc<Desk>,
    roster: watch::Receiver<Option<Arc<Roster>>>,
    mut refused: broadcast::Receiver<WrongCluster>,
) {
    loop {
        let wrong = match refused.recv().await {
            Ok(wrong) => wrong,
            Err(RecvError::Lagged(_)) => continue,
            Err(RecvError::Closed) => return,
        };
        let member = roster.borrow().as_ref().and_then(|roster| roster.members.get(&wrong.cluster).cloned());
        if let Some(member) = member {
            let note = format!("a tunnel was refused: {wrong}");
            desk.announce(&member.spoke.object_ref(&()), EventType::Warning, WRONG_CLUSTER, &note).await;
        }
    }
}
