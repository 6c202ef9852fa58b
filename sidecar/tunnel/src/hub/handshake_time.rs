//! Finds out whether the link to a cluster is slow, on the transports that have no tunnel to send a PING on. A dial
//! may end at a proxy nearby, so this times the agent's answer to a ClientHello.

use std::sync::Arc;

use bytes::Bytes;
use spokegate_types::names::ClusterName;
use tokio::time::timeout;

use super::{dial::DialScope, shared::Shared};
use crate::{
    link::{SLOW_ROUND_TRIP, SLOW_SAMPLES},
    route::DialTarget,
    stream::ByteStream,
};

/// `agent` has just been sent `hello`. Envoy dials only every few minutes, so the first slow handshake starts those
/// that confirm it.
pub(super) async fn record(shared: &Arc<Shared>, cluster: &ClusterName, agent: &mut ByteStream, hello: Bytes) {
    if !shared.registry.is_tunnelled(cluster) && sample(shared, cluster, agent).await == 1 {
        shared.tasks.spawn_isolated(confirm(shared.clone(), cluster.clone(), hello));
    }
}

/// Returns how many handshakes in a row were slow.
async fn sample(shared: &Shared, cluster: &ClusterName, agent: &mut ByteStream) -> u8 {
    let is_slow = timeout(SLOW_ROUND_TRIP, agent.readable()).await.is_err();
    shared.registry.record_handshake(cluster, is_slow)
}

async fn confirm(shared: Arc<Shared>, cluster: ClusterName, hello: Bytes) {
    for _ in 1..SLOW_SAMPLES {
        let dialled = shared.dial_sending(&cluster, &DialTarget::Data, DialScope::AnyTransport, hello.clone()).await;
        let Ok(mut agent) = dialled else { return };
        if sample(&shared, &cluster, &mut agent).await == 0 {
            return;
        }
    }
}
