//! Reconnection, replacement and draining of tunnels.

use std::{sync::Arc, time::Duration};

use spokegate_tunnel::{DialTarget, Proxy};

use crate::fixture::*;

#[tokio::test]
async fn agent_reconnects_when_either_side_restarts() {
    let (fixture, hub) = Fixture::with_hub().await;
    let balancer = LoadBalancer::start(hub.address, b"").await;
    let agent = fixture.agent("edge", b'1', balancer.address).await;
    let (_, mut open) = hub.envoy("edge", 1).await.unwrap();
    fixture.peers.send_replace(Arc::default());
    drop(hub);
    assert_closed(&mut open).await;
    agent.wait_for_error("the hub at").await;

    let hub = fixture.hub().await;
    balancer.backend.send_replace(hub.address);
    agent.wait_ready().await;
    assert_eq!(hub.envoy("edge", 1).await.unwrap().0, b'1');

    drop(agent);
    wait_until(|| hub.connectivity("edge").is_none()).await;
    let _agent = fixture.agent("edge", b'2', balancer.address).await;
    assert_eq!(hub.envoy("edge", 1).await.unwrap().0, b'2');
}

#[tokio::test]
async fn both_sides_detect_a_black_hole_and_keep_idle_tunnels() {
    let (fixture, hub) = Fixture::with_hub().await;
    let idle = fixture.agent("core", b'k', hub.address).await;
    let (_, mut quiet) = hub.envoy("core", 1).await.unwrap();
    let nat = LoadBalancer::start(hub.address, b"").await;
    let agent = fixture.agent("edge", b'e', nat.address).await;
    wait_until(|| agent.metric("tunnels") == 2).await;
    let (_, mut lost) = hub.envoy("edge", 1).await.unwrap();
    nat.black_hole();
    assert_closed(&mut lost).await;
    wait_until(|| agent.handshakes("admitted") == 4 && hub.metric("tunnels") == 4).await;
    assert_eq!(hub.envoy("edge", 1).await.unwrap().0, b'e');
    assert!(echoes(&mut quiet).await);
    assert_eq!(idle.handshakes("admitted"), 2);
}

#[tokio::test]
async fn dial_fails_over_from_an_undetected_dead_tunnel() {
    let (fixture, hub) = Fixture::with_hub().await;
    let nat = LoadBalancer::start(hub.address, b"").await;
    let lost = fixture.agent("edge", b'1', nat.address).await;
    wait_until(|| lost.metric("tunnels") == 2).await;
    nat.black_hole();
    let _alive = fixture.agent("edge", b'2', hub.address).await;
    let dials = futures::future::join_all((0..16).map(|_| hub.dial("edge", DialTarget::Data))).await;
    assert!(dials.iter().all(|dial| matches!(dial, Ok((b'2', _)))), "{dials:?}");
}

#[tokio::test]
async fn certificate_rotation_replaces_tunnels_and_keeps_streams() {
    let (fixture, hub, agent) = Fixture::with_agent().await;
    wait_until(|| agent.metric("tunnels") == 2).await;
    let (_, mut watch) = hub.envoy("edge", 1).await.unwrap();
    let status = agent.agent.status();
    for round in 2..=21 {
        fixture.tls.send_replace(Some(fixture.pki.hub()));
        agent.tls.send_replace(Some(fixture.pki.joined("edge")));
        with_timeout(async {
            while agent.handshakes("admitted") < 2 * round {
                assert!(echoes(&mut hub.envoy("edge", 1).await.unwrap().1).await);
            }
        })
        .await;
        assert!(echoes(&mut watch).await);
    }
    assert!(!status.has_changed().unwrap(), "the agent was not ready for a moment");
    wait_until(|| hub.metric("tunnels") == 3).await;
    drop(watch);
    wait_until(|| hub.metric("tunnels") == 2).await;
}

#[tokio::test]
async fn the_agent_follows_its_list_of_addresses() {
    let fixture = Fixture::new();
    let (old, new) = (fixture.hub().await, fixture.hub().await);
    let (_black_hole, silent) = listen().await;
    let agent = TestAgent::start(fixture.pki.joined("edge"), b'e', &[silent, old.address], Proxy::none()).await;
    wait_until(|| old.metric("tunnels") == 2).await;
    let (_, mut watch) = old.envoy("edge", 1).await.unwrap();
    agent.addresses.send_replace(Arc::new(vec![new.address.into()]));
    wait_until(|| new.metric("tunnels") == 2 && old.metric("tunnels") == 1).await;
    assert!(echoes(&mut watch).await);
    agent.addresses.send_replace(Arc::default());
    wait_until(|| new.metric("tunnels") == 0).await;
    assert_eq!(*agent.agent.status().borrow(), Ok(()));
}

#[tokio::test]
async fn draining_agent_has_lowest_priority_and_finishes_its_streams() {
    let (fixture, hub) = Fixture::with_hub().await;
    let old = fixture.agent("edge", b'1', hub.address).await;
    old.agent.start_draining().await;
    let (banner, mut open) = hub.envoy("edge", 1).await.unwrap();
    assert_eq!(banner, b'1');
    let _new = fixture.agent("edge", b'2', hub.address).await;
    for _ in 0..20 {
        assert_eq!(hub.envoy("edge", 1).await.unwrap().0, b'2');
    }
    let user = async move {
        assert!(echoes(&mut open).await);
        round_trip(open, 8 << 20).await;
    };
    with_timeout(async { tokio::join!(old.agent.drain(Duration::from_secs(3600)), user) }).await;
    wait_until(|| old.metric("tunnels") == 0).await;
}

#[tokio::test]
async fn unready_agent_has_lowest_priority_until_ready() {
    let (fixture, hub) = Fixture::with_hub().await;
    let only = async |wanted: u8| loop {
        let dials = futures::future::join_all((0..40).map(|_| hub.dial("edge", DialTarget::Data))).await;
        if dials.iter().all(|dial| dial.as_ref().unwrap().0 == wanted) {
            break;
        }
    };
    let first = fixture.agent("edge", b'1', hub.address).await;
    first.agent.set_serving(false);
    with_timeout(only(b'1')).await;
    let second = fixture.agent("edge", b'2', hub.address).await;
    with_timeout(only(b'2')).await;
    first.agent.set_serving(true);
    second.agent.start_draining().await;
    with_timeout(only(b'1')).await;
}

#[tokio::test]
async fn drain_closes_streams_after_the_grace_period() {
    let (_fixture, hub, agent) = Fixture::with_agent().await;
    let (_, mut open) = hub.envoy("edge", 1).await.unwrap();
    with_timeout(agent.agent.drain(Duration::from_millis(50))).await;
    assert_closed(&mut open).await;
}
