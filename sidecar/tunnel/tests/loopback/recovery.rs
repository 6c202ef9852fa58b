//! Tunnels come back, and move, by themselves.

use std::{sync::Arc, time::Duration};

use spokegate_tunnel::{DialTarget, Proxy, TunnelScope};

use crate::rig::*;

#[tokio::test]
async fn the_agent_returns_when_either_side_restarts() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let balancer = Balancer::start(hub.address, b"").await;
    let agent = rig.agent("edge", b'1', balancer.address).await;
    let (_, mut open) = hub.envoy("edge", 1).await.unwrap();
    rig.peers.send_replace(Arc::default());
    drop(hub);
    ends(&mut open).await;
    agent.says("the hub at").await;

    let hub = rig.hub().await;
    balancer.backend.send_replace(hub.address);
    agent.up().await;
    assert_eq!(hub.envoy("edge", 1).await.unwrap().0, b'1');

    drop(agent);
    until(|| hub.connectivity("edge").is_none()).await;
    let _agent = rig.agent("edge", b'2', balancer.address).await;
    assert_eq!(hub.envoy("edge", 1).await.unwrap().0, b'2');
}

#[tokio::test]
async fn both_sides_notice_a_black_hole_while_an_idle_tunnel_lives_on() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let idle = rig.agent("core", b'k', hub.address).await;
    let (_, mut quiet) = hub.envoy("core", 1).await.unwrap();
    let nat = Balancer::start(hub.address, b"").await;
    let agent = rig.agent("edge", b'e', nat.address).await;
    until(|| agent.metric("tunnels") == 2).await;
    let (_, mut lost) = hub.envoy("edge", 1).await.unwrap();
    nat.forget();
    ends(&mut lost).await;
    until(|| agent.metric("tunnel_handshakes_total{outcome=\"admitted\"}") == 4 && hub.metric("tunnels") == 4).await;
    assert_eq!(hub.envoy("edge", 1).await.unwrap().0, b'e');
    assert!(echoes(&mut quiet).await);
    assert_eq!(idle.metric("tunnel_handshakes_total{outcome=\"admitted\"}"), 2);
}

#[tokio::test]
async fn a_dial_gets_past_a_tunnel_that_is_dead_but_not_yet_known_to_be() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let nat = Balancer::start(hub.address, b"").await;
    let lost = rig.agent("edge", b'1', nat.address).await;
    until(|| lost.metric("tunnels") == 2).await;
    nat.forget();
    let _alive = rig.agent("edge", b'2', hub.address).await;
    let dials = futures::future::join_all((0..16).map(|_| hub.dial("edge", DialTarget::Data))).await;
    assert!(dials.iter().all(|dial| matches!(dial, Ok((b'2', _)))), "{dials:?}");
}

#[tokio::test]
async fn new_certificates_move_the_tunnels_and_cut_no_stream() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let agent = rig.agent("edge", b'e', hub.address).await;
    until(|| agent.metric("tunnels") == 2).await;
    let (_, mut watch) = hub.envoy("edge", 1).await.unwrap();
    let status = agent.agent.status();
    for round in 2..=21 {
        rig.tls.send_replace(Some(rig.pki.hub()));
        agent.tls.send_replace(Some(rig.pki.agent("edge", 1, TunnelScope::Full)));
        in_time(async {
            while agent.metric("tunnel_handshakes_total{outcome=\"admitted\"}") < 2 * round {
                assert!(echoes(&mut hub.envoy("edge", 1).await.unwrap().1).await);
            }
        })
        .await;
        assert!(echoes(&mut watch).await);
    }
    assert!(!status.has_changed().unwrap(), "the agent was not ready for a moment");
    until(|| hub.metric("tunnels") == 3).await;
    drop(watch);
    until(|| hub.metric("tunnels") == 2).await;
}

#[tokio::test]
async fn the_agent_follows_its_list_of_addresses() {
    let rig = Rig::new();
    let (old, new) = (rig.hub().await, rig.hub().await);
    let (_black_hole, silent) = listen().await;
    let agent =
        Spoke::start(rig.pki.agent("edge", 1, TunnelScope::Full), b'e', &[silent, old.address], Proxy::none()).await;
    until(|| old.metric("tunnels") == 2).await;
    let (_, mut watch) = old.envoy("edge", 1).await.unwrap();
    agent.addresses.send_replace(Arc::new(vec![new.address.into()]));
    until(|| new.metric("tunnels") == 2 && old.metric("tunnels") == 1).await;
    assert!(echoes(&mut watch).await);
    agent.addresses.send_replace(Arc::default());
    until(|| new.metric("tunnels") == 0).await;
    assert_eq!(*agent.agent.status().borrow(), Ok(()));
}

#[tokio::test]
async fn a_leaving_agent_is_the_last_resort_and_finishes_its_streams() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let old = rig.agent("edge", b'1', hub.address).await;
    old.agent.start_draining().await;
    let (greeting, mut open) = hub.envoy("edge", 1).await.unwrap();
    assert_eq!(greeting, b'1');
    let _new = rig.agent("edge", b'2', hub.address).await;
    for _ in 0..20 {
        assert_eq!(hub.envoy("edge", 1).await.unwrap().0, b'2');
    }
    let user = async move {
        assert!(echoes(&mut open).await);
        round_trip(open, 8 << 20).await;
    };
    in_time(async { tokio::join!(old.agent.drain(Duration::from_secs(3600)), user) }).await;
    until(|| old.metric("tunnels") == 0).await;
}

#[tokio::test]
async fn an_agent_that_cannot_serve_is_the_last_resort_until_it_can() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let only = async |wanted: u8| loop {
        let dials = futures::future::join_all((0..40).map(|_| hub.dial("edge", DialTarget::Data))).await;
        if dials.iter().all(|dial| dial.as_ref().unwrap().0 == wanted) {
            break;
        }
    };
    let first = rig.agent("edge", b'1', hub.address).await;
    first.agent.set_serving(false);
    in_time(only(b'1')).await;
    let second = rig.agent("edge", b'2', hub.address).await;
    in_time(only(b'2')).await;
    first.agent.set_serving(true);
    second.agent.start_draining().await;
    in_time(only(b'1')).await;
}

#[tokio::test]
async fn a_stream_that_outlasts_the_grace_is_cut() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let agent = rig.agent("edge", b'e', hub.address).await;
    let (_, mut open) = hub.envoy("edge", 1).await.unwrap();
    in_time(agent.agent.drain(Duration::from_millis(50))).await;
    ends(&mut open).await;
}
