//! Any replica reaches any cluster, also while replicas come and go.

use std::time::Duration;

use spokegate_tunnel::{DialError, DialTarget, HubTls};

use crate::rig::*;

#[tokio::test]
async fn a_new_replica_forwards_as_soon_as_it_is_settled() {
    let rig = Rig::new();
    let first = rig.hub().await;
    let agent = rig.agent("edge", b'e', first.address).await;
    until(|| first.connectivity("edge").is_some()).await;
    let second = rig.hub().await;
    assert_eq!(second.metric("tunnel_peers"), 1);
    round_trip(second.envoy("edge", 1).await.unwrap().1, 8 << 20).await;
    assert_eq!(second.dial("edge", DialTarget::Control).await.unwrap().0, b'c');
    let refused = second.dial("edge", DialTarget::Raw("etcd:2379".parse().unwrap())).await.unwrap_err();
    assert!(matches!(&refused, DialError::Rejected(why) if why == "etcd:2379 is not allowed"), "{refused}");
    until(|| second.connectivity("edge").is_some_and(|connectivity| connectivity.data && !connectivity.local)).await;
    assert!(first.connectivity("edge").unwrap().local);
    drop(agent);
    until(|| second.connectivity("edge").is_none()).await;
}

#[tokio::test]
async fn a_replica_that_dies_takes_its_clusters_off_the_list_until_they_return() {
    let rig = Rig::new();
    let (doomed, survivor) = (rig.hub().await, rig.hub().await);
    let balancer = Balancer::start(doomed.address, b"").await;
    let _agent = rig.agent("edge", b'e', balancer.address).await;
    until(|| survivor.connectivity("edge").is_some()).await;
    drop(doomed);
    until(|| survivor.connectivity("edge").is_none() && survivor.metric("tunnel_peers") == 0).await;
    balancer.backend.send_replace(survivor.address);
    until(|| survivor.connectivity("edge").is_some_and(|connectivity| connectivity.local)).await;
}

#[tokio::test]
async fn a_draining_replica_moves_its_agents_first_and_then_has_peers_repool() {
    let rig = Rig::new();
    let (leaving, staying) = (rig.hub().await, rig.hub().await);
    let balancer = Balancer::start(leaving.address, b"").await;
    let agent = rig.agent("edge", b'e', balancer.address).await;
    until(|| leaving.metric("tunnels") == 2 && leaving.metric("tunnel_peers") == 1).await;
    let (_, mut pooled) = staying.envoy("edge", 1).await.unwrap();
    let (mut pool_generation, status) = (staying.hub.pool_generation(), agent.agent.status());
    balancer.backend.send_replace(staying.address);
    // A stopping pod leaves the list at once.
    rig.peers.send_replace(std::sync::Arc::new([staying.peer_address.into()].into()));
    let envoy = async {
        pool_generation.changed().await.unwrap();
        let (_, fresh) = staying.envoy("edge", 1).await.unwrap();
        assert!(echoes(&mut pooled).await);
        drop(pooled);
        fresh
    };
    let ((), mut fresh) = in_time(async { tokio::join!(leaving.hub.drain(Duration::from_secs(3600)), envoy) }).await;
    until(|| staying.metric("tunnel_peers") == 0).await;
    assert!(echoes(&mut fresh).await);
    assert!(!status.has_changed().unwrap(), "the agent was without a tunnel for a moment");
}

#[tokio::test]
async fn new_certificates_cut_no_forwarded_stream_but_an_untrusted_peer_is_shut_out() {
    let rig = Rig::new();
    let (holder, other) = (rig.hub().await, rig.hub().await);
    let _agent = rig.agent("edge", b'e', holder.address).await;
    let (_, mut watch) = other.envoy("edge", 1).await.unwrap();
    for _ in 0..10 {
        rig.tls.send_replace(Some(rig.pki.hub()));
        assert!(echoes(&mut other.envoy("edge", 1).await.unwrap().1).await);
        assert!(echoes(&mut watch).await);
    }
    let good = rig.pki.hub();
    rig.tls.send_replace(Some(std::sync::Arc::new(HubTls {
        tunnels: good.tunnels.clone(),
        peer_server: good.peer_server.clone(),
        peer_client: rig.pki.client_of(&Pki::new(), None),
        identify: good.identify.clone(),
    })));
    until(|| other.connectivity("edge").is_none()).await;
    assert!(other.envoy("edge", 1).await.is_none());
}
