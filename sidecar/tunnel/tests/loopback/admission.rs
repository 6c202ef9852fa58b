//! Who gets a tunnel, what it may carry, and when it is taken away.

use spokegate_tunnel::{DialError, DialTarget, Hello, Proxy, Routes, Transport, TunnelScope};
use tokio::net::TcpStream;

use crate::rig::*;

#[tokio::test]
async fn a_refused_agent_is_told_why() {
    let rig = Rig::new();
    rig.route("core", |route| route.suspended = true);
    let hub = rig.hub().await;
    let stranger = Pki::new();
    for (tls, words) in [
        (rig.pki.agent("other", 1, TunnelScope::Full), "refused this agent: there is no Spoke named other"),
        (rig.pki.agent("core", 1, TunnelScope::Full), "the Spoke core is suspended"),
        (rig.pki.agent("edge", 2, TunnelScope::Full), "from an earlier enrolment of edge"),
        (rig.pki.agent("edge", 1, TunnelScope::Join), "the join bundle was already used"),
        (rig.pki.client(), "that is no agent’s certificate"),
        (rig.pki.client_of(&stranger, None), "it may need a new join bundle"),
        (stranger.client(), "the join bundle is for another hub"),
    ] {
        Spoke::start(tls, b'x', &[hub.address], Proxy::none()).await.says(words).await;
    }
    let tls = rig.pki.agent("edge", 1, TunnelScope::Full);
    Spoke::start(tls, b'x', &[hub.peer_address], Proxy::none()).await.says("not the hub's tunnel port").await;
    assert_eq!(hub.metric("tunnel_handshakes_total{outcome=\"admitted\"}"), 0);
}

#[tokio::test]
async fn a_join_certificate_and_a_renewal_grant_carry_control_only() {
    let rig = Rig::new();
    rig.route("edge", |route| route.join = Some(id(1)));
    let (hub, peer) = (rig.hub().await, rig.hub().await);
    let check = async |cluster, scope, allowed: DialTarget, forbidden| {
        let agent = Spoke::start(rig.pki.agent(cluster, 1, scope), b'x', &[hub.address], Proxy::none()).await;
        until(|| hub.connectivity(cluster).is_some() && peer.connectivity(cluster).is_some()).await;
        for replica in [&hub, &peer] {
            let connectivity = replica.connectivity(cluster).unwrap();
            assert_eq!(
                (connectivity.data, connectivity.join, connectivity.control),
                (false, scope == TunnelScope::Join, scope != TunnelScope::Join)
            );
            assert_eq!(replica.dial(cluster, allowed.clone()).await.unwrap().0, b'c');
            let targets =
                [DialTarget::Data, DialTarget::Raw("api:443".parse().unwrap()), DialTarget::clone(&forbidden)];
            let dials = futures::future::join_all(targets.map(|target| replica.dial(cluster, target))).await;
            assert!(dials.iter().all(Result::is_err), "{dials:?}");
        }
        agent
    };
    let (joining, _renewing) = tokio::join!(
        check("edge", TunnelScope::Join, DialTarget::Join, DialTarget::Control),
        check("core", TunnelScope::Renewal, DialTarget::Control, DialTarget::Join),
    );
    rig.route("edge", |route| route.join = None);
    joining.says("already used").await;
}

#[tokio::test]
async fn deleting_suspending_or_enrolling_anew_cuts_that_cluster_alone() {
    let changes: [fn(&mut Routes); 3] = [
        |routes| drop(routes.remove("edge")),
        |routes| routes.get_mut("edge").unwrap().suspended = true,
        |routes| routes.get_mut("edge").unwrap().enrolment = Some(id(2)),
    ];
    for (change, direct) in changes.into_iter().flat_map(|change| [(change, false), (change, true)]) {
        let rig = Rig::new();
        let hub = rig.hub().await;
        let (edge, _core) = (rig.agent("edge", b'e', hub.address).await, rig.agent("core", b'k', hub.address).await);
        if direct {
            let address = echo_server(b'd').await.into();
            rig.route("edge", |route| route.transport = Transport::Direct(address));
            in_time(async { while hub.dial("edge", DialTarget::Data).await.unwrap().0 != b'd' {} }).await;
        }
        let (_, mut user) = hub.envoy("edge", 1).await.unwrap();
        let (_, mut control) = hub.dial("edge", DialTarget::Control).await.unwrap();
        let (_, mut other) = hub.envoy("core", 1).await.unwrap();
        rig.routes(change);
        ends(&mut user).await;
        ends(&mut control).await;
        edge.says("refused this agent").await;
        until(|| hub.connectivity("edge").is_none()).await;
        assert!(hub.envoy("edge", 1).await.is_none());
        assert!(echoes(&mut other).await);
    }
}

#[tokio::test]
async fn a_suspended_cluster_comes_back_by_itself() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let agent = rig.agent("edge", b'e', hub.address).await;
    rig.route("edge", |route| route.suspended = true);
    agent.says("suspended").await;
    assert!(matches!(hub.dial("edge", DialTarget::Data).await, Err(DialError::Suspended)));
    rig.route("edge", |route| route.suspended = false);
    agent.up().await;
    assert_eq!(hub.envoy("edge", 1).await.unwrap().0, b'e');
}

#[tokio::test]
async fn a_certificate_that_is_no_longer_trusted_gets_no_new_stream() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let agent = rig.agent("edge", b'e', hub.address).await;
    let (_, mut open) = hub.envoy("edge", 1).await.unwrap();
    rig.pki.forget_agents();
    rig.tls.send_replace(Some(rig.pki.hub()));
    agent.says("no agent’s certificate").await;
    assert!(matches!(hub.dial("edge", DialTarget::Data).await, Err(DialError::Offline)));
    assert!(echoes(&mut open).await);
}

#[tokio::test]
async fn silent_connections_are_closed_and_do_not_lock_agents_out() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let mut silent = Vec::new();
    for _ in 0..520 {
        silent.push(TcpStream::connect(hub.address).await.unwrap());
    }
    let agent = rig.agent("edge", b'e', hub.address).await;
    assert_eq!(agent.metric("tunnel_handshakes_total{outcome=\"failed\"}"), 0);
    for connection in &mut silent {
        ends(connection).await;
    }
}

#[tokio::test]
async fn a_hub_that_keeps_a_replaced_tunnel_open_gets_no_more_streams_on_it() {
    let rig = Rig::new();
    let (listener, address) = listen().await;
    let agent = Spoke::start(rig.pki.agent("edge", 1, TunnelScope::Full), b'e', &[address], Proxy::none()).await;
    let tcp = listener.accept().await.unwrap().0;
    let tls = tokio_rustls::TlsAcceptor::from(rig.pki.server(true)).accept(tcp).await.unwrap();
    let (mut stubborn, connection) = h2::client::handshake(tls).await.unwrap();
    tokio::spawn(connection);
    let _session = stubborn.send_request(http::Request::post("https://hub/session").body(()).unwrap(), false).unwrap();
    let mut dial = async || {
        let request = http::Request::connect("api:443").header("spokegate-target", "raw").body(()).unwrap();
        stubborn.send_request(request, true).unwrap().0.await
    };
    assert_eq!(dial().await.unwrap().status(), 200);

    let hub = rig.hub().await;
    agent.addresses.send_replace(vec![hub.address.into()].into());
    let refusal = in_time(async {
        loop {
            match dial().await {
                Ok(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
                Err(error) => break error,
            }
        }
    });
    assert_eq!(refusal.await.reason(), Some(h2::Reason::REFUSED_STREAM));
}

#[tokio::test]
async fn a_pin_cuts_and_refuses_the_agents_of_other_clusters() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let mut reports = hub.hub.wrong_clusters();
    let start = async |uid: &str| {
        let hello = Hello { release: 2, cluster_uid: Some(uid.parse().unwrap()) };
        let tls = rig.pki.agent("edge", 1, TunnelScope::Full);
        let agent = Spoke::saying(hello, tls, uid.as_bytes()[0], &[hub.address], Proxy::none()).await;
        agent.up().await;
        agent
    };
    let a = start("a").await;
    let (_, mut open) = hub.envoy("edge", 1).await.unwrap();
    let b = start("b").await;
    for (pin, accepted, refused, its_uid) in [("b", &b, &a, "a"), ("a", &a, &b, "b")] {
        rig.route("edge", |route| route.cluster_uid = Some(pin.parse().unwrap()));
        ends(&mut open).await;
        refused
            .says(&format!("kubectl annotate --overwrite spoke edge spokegate.io/accept-cluster-uid={its_uid}"))
            .await;
        assert_eq!(in_time(reports.recv()).await.unwrap().uid.to_string(), its_uid);
        accepted.up().await;
        for _ in 0..10 {
            let greeting;
            (greeting, open) = hub.envoy("edge", 1).await.unwrap();
            assert_eq!(greeting, pin.as_bytes()[0]);
        }
    }

    let oldest = || hub.connectivity("edge").and_then(|connectivity| connectivity.oldest_release);
    until(|| oldest() == Some(2)).await;
    let without_uid = rig.agent("edge", b'o', hub.address).await;
    until(|| oldest() == Some(1)).await;
    for _ in 0..30 {
        assert_eq!(hub.envoy("edge", 1).await.unwrap().0, b'a');
    }
    // A rollback: the agent without a UID serves once the pinned one leaves.
    a.agent.start_draining().await;
    assert_eq!(hub.envoy("edge", 1).await.unwrap().0, b'o');
    drop(without_uid);
    until(|| oldest() == Some(2)).await;
}

#[tokio::test]
async fn an_agent_ends_the_streams_of_outdated_tunnels_only() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let (edge, core) = (rig.agent("edge", b'e', hub.address).await, rig.agent("core", b'k', hub.address).await);
    let ((_, mut old), (_, mut current)) = (hub.envoy("edge", 1).await.unwrap(), hub.envoy("core", 1).await.unwrap());
    core.agent.close_outdated();
    edge.tls.send_replace(Some(rig.pki.agent("edge", 1, TunnelScope::Full)));
    edge.agent.close_outdated();
    ends(&mut old).await;
    assert!(echoes(&mut current).await);
    assert_eq!(hub.envoy("edge", 1).await.unwrap().0, b'e');
}

#[tokio::test]
async fn an_unusable_transport_does_not_fall_back_on_a_tunnel() {
    let rig = Rig::new();
    let hub = rig.hub().await;
    let _agent = rig.agent("edge", b'e', hub.address).await;
    rig.route("edge", |route| route.transport = Transport::Unusable);
    in_time(async { while hub.dial("edge", DialTarget::Data).await.is_ok() {} }).await;
    for target in [DialTarget::Data, DialTarget::Control, DialTarget::Raw("api:443".parse().unwrap())] {
        assert!(matches!(hub.dial("edge", target).await, Err(DialError::NoTransport)));
    }
}
