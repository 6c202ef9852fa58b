//! Admission, scope and revocation of tunnels.

use spokegate_tunnel::{DialError, DialTarget, Hello, Proxy, Transport, TunnelScope};
use tokio::net::TcpStream;

use crate::fixture::*;

#[tokio::test]
async fn refused_agent_reports_the_reason() {
    let fixture = Fixture::new();
    fixture.route("core", |route| route.suspended = true);
    let hub = fixture.hub().await;
    let untrusted = Pki::new();
    for (tls, fragment) in [
        (fixture.pki.joined("other"), "refused this agent: there is no Spoke named other"),
        (fixture.pki.joined("core"), "the Spoke core is suspended"),
        (fixture.pki.agent("edge", 2, TunnelScope::Full), "from an earlier enrolment of edge"),
        (fixture.pki.agent("edge", 1, TunnelScope::Join), "the join bundle was already used"),
        (fixture.pki.client(), "that is no agent’s certificate"),
        (fixture.pki.client_of(&untrusted, None), "it may need a new join bundle"),
        (untrusted.client(), "the join bundle is for another hub"),
    ] {
        TestAgent::start(tls, b'x', &[hub.address], Proxy::none()).await.wait_for_error(fragment).await;
    }
    let misdirected = TestAgent::start(fixture.pki.joined("edge"), b'x', &[hub.peer_address], Proxy::none()).await;
    misdirected.wait_for_error("not the hub's tunnel port").await;
    assert_eq!(hub.metric("tunnel_handshakes_total{outcome=\"admitted\"}"), 0);
}

#[tokio::test]
async fn join_and_renewal_scopes_allow_only_the_control_channel() {
    let fixture = Fixture::new();
    fixture.route("edge", |route| route.join = Some(id(1)));
    let (hub, peer) = (fixture.hub().await, fixture.hub().await);
    let check = async |cluster, scope, allowed: DialTarget, forbidden| {
        let agent = TestAgent::start(fixture.pki.agent(cluster, 1, scope), b'x', &[hub.address], Proxy::none()).await;
        wait_until(|| hub.connectivity(cluster).is_some() && peer.connectivity(cluster).is_some()).await;
        for replica in [&hub, &peer] {
            let connectivity = replica.connectivity(cluster).unwrap();
            let joining = scope == TunnelScope::Join;
            assert_eq!((connectivity.data, connectivity.join, connectivity.control), (false, joining, !joining));
            assert_eq!(replica.dial(cluster, allowed.clone()).await.unwrap().0, b'c');
            let targets = [DialTarget::Data, raw("api:443"), DialTarget::clone(&forbidden)];
            let dials = futures::future::join_all(targets.map(|target| replica.dial(cluster, target))).await;
            assert!(dials.iter().all(Result::is_err), "{dials:?}");
        }
        agent
    };
    let (joining, _renewing) = tokio::join!(
        check("edge", TunnelScope::Join, DialTarget::Join, DialTarget::Control),
        check("core", TunnelScope::Renewal, DialTarget::Control, DialTarget::Join),
    );
    fixture.route("edge", |route| route.join = None);
    joining.wait_for_error("already used").await;
}

#[tokio::test]
async fn delete_suspend_or_reenrol_disconnects_only_that_cluster() {
    let changes: [fn(&mut RouteTable); 3] = [
        |routes| drop(routes.remove("edge")),
        |routes| routes.get_mut("edge").unwrap().suspended = true,
        |routes| routes.get_mut("edge").unwrap().enrolment = Some(id(2)),
    ];
    for (change, direct) in changes.into_iter().flat_map(|change| [(change, false), (change, true)]) {
        let (fixture, hub, edge) = Fixture::with_agent().await;
        let _core = fixture.agent("core", b'k', hub.address).await;
        if direct {
            let address = echo_server(b'd').await.into();
            fixture.route("edge", |route| route.transport = Transport::Direct(address));
            with_timeout(async { while hub.dial("edge", DialTarget::Data).await.unwrap().0 != b'd' {} }).await;
        }
        let (_, mut user) = hub.envoy("edge", 1).await.unwrap();
        let (_, mut control) = hub.dial("edge", DialTarget::Control).await.unwrap();
        let (_, mut other) = hub.envoy("core", 1).await.unwrap();
        fixture.routes(change);
        assert_closed(&mut user).await;
        assert_closed(&mut control).await;
        edge.wait_for_error("refused this agent").await;
        wait_until(|| hub.connectivity("edge").is_none()).await;
        assert!(hub.envoy("edge", 1).await.is_none());
        assert!(echoes(&mut other).await);
    }
}

#[tokio::test]
async fn agent_reconnects_when_its_spoke_is_resumed() {
    let (fixture, hub, agent) = Fixture::with_agent().await;
    fixture.route("edge", |route| route.suspended = true);
    agent.wait_for_error("suspended").await;
    assert!(matches!(hub.dial("edge", DialTarget::Data).await, Err(DialError::Suspended)));
    fixture.route("edge", |route| route.suspended = false);
    agent.wait_ready().await;
    assert_eq!(hub.envoy("edge", 1).await.unwrap().0, b'e');
}

#[tokio::test]
async fn a_certificate_that_is_no_longer_trusted_gets_no_new_stream() {
    let (fixture, hub, agent) = Fixture::with_agent().await;
    let (_, mut open) = hub.envoy("edge", 1).await.unwrap();
    fixture.pki.revoke_agents();
    fixture.tls.send_replace(Some(fixture.pki.hub()));
    agent.wait_for_error("no agent’s certificate").await;
    assert!(matches!(hub.dial("edge", DialTarget::Data).await, Err(DialError::Offline)));
    assert!(echoes(&mut open).await);
}

#[tokio::test]
async fn idle_handshakes_are_evicted_and_do_not_lock_agents_out() {
    let (fixture, hub) = Fixture::with_hub().await;
    let mut silent = Vec::new();
    for _ in 0..520 {
        silent.push(TcpStream::connect(hub.address).await.unwrap());
    }
    let agent = fixture.agent("edge", b'e', hub.address).await;
    assert_eq!(agent.handshakes("failed"), 0);
    for connection in &mut silent {
        assert_closed(connection).await;
    }
}

#[tokio::test]
async fn a_hub_that_keeps_a_replaced_tunnel_open_gets_no_more_streams_on_it() {
    let fixture = Fixture::new();
    let (listener, address) = listen().await;
    let agent = TestAgent::start(fixture.pki.joined("edge"), b'e', &[address], Proxy::none()).await;
    let tcp = listener.accept().await.unwrap().0;
    let tls = tokio_rustls::TlsAcceptor::from(fixture.pki.server(true)).accept(tcp).await.unwrap();
    let (mut sender, connection) = h2::client::handshake(tls).await.unwrap();
    tokio::spawn(connection);
    let _session = sender.send_request(http::Request::post("https://hub/session").body(()).unwrap(), false).unwrap();
    let mut dial = async || {
        let request = http::Request::connect("api:443").header("spokegate-target", "raw").body(()).unwrap();
        sender.send_request(request, true).unwrap().0.await
    };
    assert_eq!(dial().await.unwrap().status(), 200);

    let hub = fixture.hub().await;
    agent.addresses.send_replace(vec![hub.address.into()].into());
    let refusal = with_timeout(async {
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
async fn pinned_uid_disconnects_and_refuses_agents_of_other_clusters() {
    let (fixture, hub) = Fixture::with_hub().await;
    let mut reports = hub.hub.wrong_clusters();
    let start = async |uid: &str| {
        let hello = Hello { release: 2, cluster_uid: Some(uid.parse().unwrap()) };
        let tls = fixture.pki.joined("edge");
        let agent = TestAgent::start_with_hello(hello, tls, uid.as_bytes()[0], &[hub.address], Proxy::none()).await;
        agent.wait_ready().await;
        agent
    };
    let a = start("a").await;
    let (_, mut open) = hub.envoy("edge", 1).await.unwrap();
    let b = start("b").await;
    for (pin, accepted, refused, its_uid) in [("b", &b, &a, "a"), ("a", &a, &b, "b")] {
        fixture.route("edge", |route| route.cluster_uid = Some(pin.parse().unwrap()));
        assert_closed(&mut open).await;
        let hint = format!("kubectl annotate --overwrite spoke edge spokegate.io/accept-cluster-uid={its_uid}");
        refused.wait_for_error(&hint).await;
        assert_eq!(with_timeout(reports.recv()).await.unwrap().uid.to_string(), its_uid);
        accepted.wait_ready().await;
        for _ in 0..10 {
            let banner;
            (banner, open) = hub.envoy("edge", 1).await.unwrap();
            assert_eq!(banner, pin.as_bytes()[0]);
        }
    }

    let oldest = || hub.connectivity("edge").and_then(|connectivity| connectivity.oldest_release);
    wait_until(|| oldest() == Some(2)).await;
    let without_uid = fixture.agent("edge", b'o', hub.address).await;
    wait_until(|| oldest() == Some(1)).await;
    for _ in 0..30 {
        assert_eq!(hub.envoy("edge", 1).await.unwrap().0, b'a');
    }
    // A rollback: the agent without a UID serves once the pinned one leaves.
    a.agent.start_draining().await;
    assert_eq!(hub.envoy("edge", 1).await.unwrap().0, b'o');
    drop(without_uid);
    wait_until(|| oldest() == Some(2)).await;
}

#[tokio::test]
async fn an_agent_ends_the_streams_of_outdated_tunnels_only() {
    let (fixture, hub, edge) = Fixture::with_agent().await;
    let core = fixture.agent("core", b'k', hub.address).await;
    let ((_, mut old), (_, mut current)) = (hub.envoy("edge", 1).await.unwrap(), hub.envoy("core", 1).await.unwrap());
    core.agent.close_outdated();
    edge.tls.send_replace(Some(fixture.pki.joined("edge")));
    edge.agent.close_outdated();
    assert_closed(&mut old).await;
    assert!(echoes(&mut current).await);
    assert_eq!(hub.envoy("edge", 1).await.unwrap().0, b'e');
}

#[tokio::test]
async fn an_unusable_transport_does_not_fall_back_on_a_tunnel() {
    let (fixture, hub, _agent) = Fixture::with_agent().await;
    fixture.route("edge", |route| route.transport = Transport::Unusable);
    with_timeout(async { while hub.dial("edge", DialTarget::Data).await.is_ok() {} }).await;
    for target in [DialTarget::Data, DialTarget::Control, raw("api:443")] {
        assert!(matches!(hub.dial("edge", target).await, Err(DialError::NoTransport)));
    }
}
