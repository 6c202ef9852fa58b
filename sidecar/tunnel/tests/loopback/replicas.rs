//! Any replica reaches any cluster, also while replicas come and go.

use std::time::Duration;

use spokegate_tunnel::{DialError, DialTarget, HubTls};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::fixture::*;

#[tokio::test]
async fn new_replica_forwards_once_synced_with_peers() {
    let (fixture, first, agent) = Fixture::with_agent().await;
    wait_until(|| first.connectivity("edge").is_some()).await;
    let second = fixture.hub().await;
    assert_eq!(second.metric("tunnel_peers"), 1);
    round_trip(second.envoy("edge", 1).await.unwrap().1, 8 << 20).await;
    assert_eq!(second.dial("edge", DialTarget::Control).await.unwrap().0, b'c');
    let refused = second.dial("edge", raw("etcd:2379")).await.unwrap_err();
    assert!(matches!(&refused, DialError::Rejected(reason) if reason == "etcd:2379 is not allowed"), "{refused}");
    wait_until(|| second.connectivity("edge").is_some_and(|connectivity| connectivity.data && !connectivity.local))
        .await;
    assert!(first.connectivity("edge").unwrap().local);
    drop(agent);
    wait_until(|| second.connectivity("edge").is_none()).await;
}

#[tokio::test]
async fn a_replica_learns_from_its_peer_that_a_link_is_slow_and_that_it_no_longer_is() {
    let (fixture, first) = Fixture::with_hub().await;
    let (second, hub) = (fixture.hub().await, first.address);
    let slow_path = server(move |agent| async move {
        let (mut from_agent, mut to_agent) = agent.into_split();
        let (mut from_hub, mut to_hub) = TcpStream::connect(hub).await?.into_split();
        let delayed = async {
            let mut buffer = vec![0; 64 << 10];
            while let length @ 1.. = from_agent.read(&mut buffer).await? {
                tokio::time::sleep(Duration::from_millis(25)).await;
                to_hub.write_all(&buffer[..length]).await?;
            }
            Ok(0)
        };
        tokio::select! {
            ended = delayed => ended,
            ended = tokio::io::copy(&mut from_hub, &mut to_agent) => ended,
        }
    });
    let is_slow = |hub: &TestHub| hub.hub.reachability().borrow().get("edge").is_some_and(|it| it.is_slow);
    let agent = fixture.agent("edge", b'e', slow_path.await).await;
    wait_until(|| is_slow(&first) && is_slow(&second)).await;
    round_trip(second.envoy("edge", 1).await.unwrap().1, 100_000).await;
    drop(agent);
    wait_until(|| first.connectivity("edge").is_none()).await;
    let _moved = fixture.agent("edge", b'e', hub).await;
    wait_until(|| !is_slow(&first) && !is_slow(&second)).await;
}

#[tokio::test]
async fn clusters_of_a_dead_replica_are_offline_until_they_reconnect() {
    let fixture = Fixture::new();
    let (failing, survivor) = (fixture.hub().await, fixture.hub().await);
    let balancer = LoadBalancer::start(failing.address, b"").await;
    let _agent = fixture.agent("edge", b'e', balancer.address).await;
    wait_until(|| survivor.connectivity("edge").is_some()).await;
    drop(failing);
    wait_until(|| survivor.connectivity("edge").is_none() && survivor.metric("tunnel_peers") == 0).await;
    balancer.backend.send_replace(survivor.address);
    wait_until(|| survivor.connectivity("edge").is_some_and(|connectivity| connectivity.local)).await;
}

#[tokio::test]
async fn draining_replica_moves_agents_before_peers_rotate_their_pools() {
    let fixture = Fixture::new();
    let (draining, remaining) = (fixture.hub().await, fixture.hub().await);
    let balancer = LoadBalancer::start(draining.address, b"").await;
    let agent = fixture.agent("edge", b'e', balancer.address).await;
    wait_until(|| draining.metric("tunnels") == 2 && draining.metric("tunnel_peers") == 1).await;
    let (_, mut pooled) = remaining.envoy("edge", 1).await.unwrap();
    let (mut pool_generation, status) = (remaining.hub.pool_generation(), agent.agent.status());
    balancer.backend.send_replace(remaining.address);
    // A stopping pod leaves the list at once.
    fixture.peers.send_replace(std::sync::Arc::new([remaining.peer_address.into()].into()));
    let envoy = async {
        pool_generation.changed().await.unwrap();
        let (_, fresh) = remaining.envoy("edge", 1).await.unwrap();
        assert!(echoes(&mut pooled).await);
        drop(pooled);
        fresh
    };
    let ((), mut fresh) =
        with_timeout(async { tokio::join!(draining.hub.drain(Duration::from_secs(3600)), envoy) }).await;
    wait_until(|| remaining.metric("tunnel_peers") == 0).await;
    assert!(echoes(&mut fresh).await);
    assert!(!status.has_changed().unwrap(), "the agent was without a tunnel for a moment");
}

#[tokio::test]
async fn certificate_rotation_keeps_forwarded_streams_and_rejects_untrusted_peers() {
    let fixture = Fixture::new();
    let (holder, other) = (fixture.hub().await, fixture.hub().await);
    let _agent = fixture.agent("edge", b'e', holder.address).await;
    wait_until(|| other.connectivity("edge").is_some()).await;
    let (_, mut watch) = other.envoy("edge", 1).await.unwrap();
    for _ in 0..10 {
        fixture.tls.send_replace(Some(fixture.pki.hub()));
        assert!(echoes(&mut other.envoy("edge", 1).await.unwrap().1).await);
        assert!(echoes(&mut watch).await);
    }
    let good = fixture.pki.hub();
    fixture.tls.send_replace(Some(std::sync::Arc::new(HubTls {
        tunnels: good.tunnels.clone(),
        peer_server: good.peer_server.clone(),
        peer_client: fixture.pki.client_of(&Pki::new(), None),
        identify: good.identify.clone(),
    })));
    wait_until(|| other.connectivity("edge").is_none()).await;
    assert!(other.envoy("edge", 1).await.is_none());
}

#[tokio::test]
async fn a_replica_that_stops_serving_closes_its_user_streams_and_keeps_the_control_channel() {
    let (_fixture, hub, _agent) = Fixture::with_agent().await;
    let serving = tokio::sync::watch::Sender::new(Ok(()));
    hub.hub.serve_users_while(serving.subscribe());
    let (_, mut user) = hub.envoy("edge", 1).await.unwrap();
    let (_, mut control) = hub.dial("edge", DialTarget::Control).await.unwrap();
    serving.send_modify(|serving| *serving = Err("a task has died".into()));
    assert!(!matches!(with_timeout(tokio::io::AsyncReadExt::read(&mut user, &mut [0])).await, Ok(1)));
    assert!(matches!(hub.dial("edge", raw("api:443")).await, Err(DialError::NotServing(_))));
    assert!(echoes(&mut control).await);

    serving.send_modify(|serving| *serving = Ok(()));
    with_timeout(async { while hub.envoy("edge", 1).await.is_none() {} }).await;
}
