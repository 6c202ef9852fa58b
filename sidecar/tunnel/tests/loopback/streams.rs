//! Routing, relaying and isolation of the streams on a tunnel.

use std::time::Duration;

use spokegate_tunnel::{DialError, DialTarget};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use crate::fixture::*;

#[tokio::test]
async fn routes_by_sni_and_relays_bytes_unchanged() {
    let (fixture, hub) = Fixture::with_hub().await;
    let _agents = (fixture.agent("edge", b'e', hub.address).await, fixture.agent("core", b'k', hub.address).await);
    for (cluster, expected) in [("edge", b'e'), ("core", b'k')] {
        let (banner, socket) = hub.envoy(cluster, 1).await.unwrap();
        assert_eq!(banner, expected);
        round_trip(socket, 16 << 20).await;
    }
    wait_until(|| hub.metric("tunnels") == 4 && hub.metric("tunnel_streams") == 0).await;
    assert!(hub.metric("tunnel_bytes_total{direction=\"from_cluster\"}") > 31 << 20);
    assert_eq!(hub.metric("tunnel_dials_total{transport=\"builtin\",outcome=\"connected\"}"), 2);
}

#[tokio::test]
async fn the_socket_is_closed_for_an_unknown_name_an_old_enrolment_and_an_offline_cluster() {
    let (_fixture, hub, _agent) = Fixture::with_agent().await;
    for (cluster, enrolment) in [("other", 1), ("edge", 2), ("core", 1)] {
        assert!(hub.envoy(cluster, enrolment).await.is_none(), "{cluster}");
    }
}

#[tokio::test]
async fn the_agent_decides_which_raw_destinations_it_dials() {
    let (_fixture, hub, _agent) = Fixture::with_agent().await;
    assert_eq!(hub.dial("edge", raw("api:443")).await.unwrap().0, b'r');
    let refused = hub.dial("edge", raw("etcd:2379")).await.unwrap_err();
    assert_eq!(refused.to_string(), "the agent cannot connect: etcd:2379 is not allowed");
}

#[tokio::test]
async fn response_is_delivered_after_half_close() {
    let (_fixture, hub, _agent) = Fixture::with_agent().await;
    let (_, mut socket) = hub.envoy("edge", 1).await.unwrap();
    socket.write_all(b"last words").await.unwrap();
    socket.shutdown().await.unwrap();
    let mut answer = String::new();
    with_timeout(socket.read_to_string(&mut answer)).await.unwrap();
    assert_eq!(answer, "last words");
}

#[tokio::test]
async fn stalled_and_idle_streams_do_not_block_others() {
    let (_fixture, hub, _agent) = Fixture::with_agent().await;
    let mut idle = Vec::new();
    for _ in 0..150 {
        idle.push(hub.dial("edge", DialTarget::Data).await.unwrap().1);
    }
    // Nobody reads the echo, so back-pressure must reach each writer.
    let stall = async |stream: &mut spokegate_tunnel::ByteStream| {
        for _ in 0..1024 {
            match timeout(Duration::from_millis(500), stream.write_all(&[0; 65536])).await {
                Ok(written) => written.unwrap(),
                Err(_) => return,
            }
        }
        panic!("64 MiB were buffered for one stream");
    };
    futures::future::join_all(idle[..8].iter_mut().map(stall)).await;
    round_trip(hub.envoy("edge", 1).await.unwrap().1, 4 << 20).await;
    assert!(echoes(&mut idle[149]).await);
}

#[tokio::test]
async fn stream_limit_is_per_cluster_and_exempts_the_control_channel() {
    let (fixture, hub) = Fixture::with_hub().await;
    let _agent = fixture.agent("core", b'k', hub.address).await;
    // Dials to an offline cluster wait, and count while they do.
    let edge = name("edge");
    let mut flood: Vec<_> = (0..2048).map(|_| Box::pin(hub.hub.dial(&edge, DialTarget::Data))).collect();
    for dial in &mut flood {
        assert!(futures::poll!(dial).is_pending());
    }
    assert!(matches!(hub.dial("edge", DialTarget::Data).await, Err(DialError::Busy)));
    assert!(matches!(hub.dial("edge", DialTarget::Control).await, Err(DialError::Offline)));
    assert_eq!(hub.dial("core", DialTarget::Data).await.unwrap().0, b'k');
    drop(flood);
    assert!(matches!(hub.dial("edge", DialTarget::Data).await, Err(DialError::Offline)));
}

#[tokio::test]
async fn aborted_streams_do_not_leak() {
    let (_fixture, hub, agent) = Fixture::with_agent().await;
    for round in 0..1500 {
        let mut stream = hub.hub.dial(&name("edge"), DialTarget::Data).await.unwrap();
        stream.write_all(&vec![0; round % 7 * 5000]).await.unwrap();
    }
    wait_until(|| agent.metric("tunnel_streams") == 0).await;
    assert_eq!(agent.handshakes("admitted"), 2);
}
