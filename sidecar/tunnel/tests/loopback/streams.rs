//! What a tunnel carries, and how its streams keep out of each other's way.

use std::time::Duration;

use spokegate_tunnel::{DialError, DialTarget};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use crate::rig::*;

#[tokio::test]
async fn the_server_name_picks_the_cluster_and_bytes_arrive_unchanged() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let _agents = (rig.agent("edge", b'e', hub.address).await, rig.agent("core", b'k', hub.address).await);
    for (cluster, expected) in [("edge", b'e'), ("core", b'k')] {
        let (greeting, socket) = hub.envoy(cluster, 1).await.unwrap();
        assert_eq!(greeting, expected);
        round_trip(socket, 16 << 20).await;
    }
    until(|| hub.metric("tunnels") == 4 && hub.metric("tunnel_streams") == 0).await;
    assert!(hub.metric("tunnel_bytes_total{direction=\"from_cluster\"}") > 31 << 20);
    assert_eq!(hub.metric("tunnel_dials_total{transport=\"builtin\",outcome=\"connected\"}"), 2);
}

#[tokio::test]
async fn the_socket_is_closed_for_an_unknown_name_an_old_enrolment_and_an_offline_cluster() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let _agent = rig.agent("edge", b'e', hub.address).await;
    for (cluster, enrolment) in [("other", 1), ("edge", 2), ("core", 1)] {
        assert!(hub.envoy(cluster, enrolment).await.is_none(), "{cluster}");
    }
}

#[tokio::test]
async fn the_agent_decides_which_raw_destinations_it_dials() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let _agent = rig.agent("edge", b'e', hub.address).await;
    assert_eq!(hub.dial("edge", DialTarget::Raw("api:443".parse().unwrap())).await.unwrap().0, b'r');
    let refused = hub.dial("edge", DialTarget::Raw("etcd:2379".parse().unwrap())).await.unwrap_err();
    assert_eq!(refused.to_string(), "the agent cannot connect: etcd:2379 is not allowed");
}

#[tokio::test]
async fn an_answer_still_arrives_after_the_caller_has_closed_its_half() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let _agent = rig.agent("edge", b'e', hub.address).await;
    let (_, mut socket) = hub.envoy("edge", 1).await.unwrap();
    socket.write_all(b"last words").await.unwrap();
    socket.shutdown().await.unwrap();
    let mut answer = String::new();
    in_time(socket.read_to_string(&mut answer)).await.unwrap();
    assert_eq!(answer, "last words");
}

#[tokio::test]
async fn stalled_and_idle_streams_hold_up_no_other() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let _agent = rig.agent("edge", b'e', hub.address).await;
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
async fn a_flood_to_one_cluster_is_refused_and_spares_control_and_other_clusters() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let _agent = rig.agent("core", b'k', hub.address).await;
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
async fn streams_that_are_cut_off_leave_nothing_behind() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let agent = rig.agent("edge", b'e', hub.address).await;
    for round in 0..1500 {
        let mut channel = hub.hub.dial(&name("edge"), DialTarget::Data).await.unwrap();
        channel.write_all(&vec![0; round % 7 * 5000]).await.unwrap();
    }
    until(|| agent.metric("tunnel_streams") == 0).await;
    assert_eq!(agent.metric("tunnel_handshakes_total{outcome=\"admitted\"}"), 2);
}
