//! The transport and the hub's own server, against each other. Between two hubs, since the server
//! is the one that has the tunnel.

use std::{net::SocketAddr, sync::Arc};

use rustls::ClientConfig;
use spokegate_tunnel::*;
use tokio::{io::AsyncWriteExt, net::TcpStream, sync::watch};
use tokio_rustls::TlsConnector;

use crate::fixture::*;

const MODES: [KonnectivityMode; 2] = [KonnectivityMode::Grpc, KonnectivityMode::HttpConnect];

/// Returns the CA of its clients, and its address.
async fn serve(replica: &TestHub) -> (Pki, SocketAddr) {
    let clients = Pki::new();
    let (listener, address) = listen().await;
    let lookup: IdentifierLookup = Arc::new(|address| match address.host() {
        host if host == name("edge").service_proxy_host() && address.port() == 7443 => {
            Some((name("edge"), DialTarget::Data))
        }
        "api" => Some((name("edge"), DialTarget::Raw(address.clone()))),
        _ => None,
    });
    let tls = watch::Sender::new(Some(clients.server(true))).subscribe();
    let locks: spokegate_tunnel::LockWatch = Arc::new(|_, _| Box::pin(std::future::pending()));
    replica.hub.serve_konnectivity(KonnectivityConfig { listener, tls, lookup, locks });
    (clients, address)
}

fn transport(address: SocketAddr, mode: KonnectivityMode, tls: Arc<ClientConfig>) -> Transport {
    Transport::Konnectivity(KonnectivityProxy { address: address.into(), mode, server_name: None, tls })
}

#[tokio::test]
async fn both_modes_relay_data_and_raw_tcp_until_the_spoke_is_suspended() {
    let (_far, server, agent) = Fixture::with_agent().await;
    let (clients, address) = serve(&server).await;
    for mode in MODES {
        let near = Fixture::new();
        near.route("edge", |route| route.transport = transport(address, mode, clients.client()));
        let hub = near.hub().await;
        let (banner, socket) = hub.envoy("edge", 1).await.unwrap();
        assert_eq!(banner, b'e');
        round_trip(socket, 8 << 20).await;
        let (banner, mut tcp) = hub.dial("edge", raw("api:443")).await.unwrap();
        assert_eq!(banner, b'r');
        let (_, mut open) = hub.envoy("edge", 1).await.unwrap();
        near.route("edge", |route| route.suspended = true);
        assert_closed(&mut open).await;
        assert_closed(&mut tcp).await;
        drop(tcp);
        wait_until(|| server.metric("tunnel_streams") == 0 && agent.metric("tunnel_streams") == 0).await;
    }
}

#[tokio::test]
async fn failed_dials_report_the_cause_and_untrusted_clients_are_rejected() {
    let (far, server, _agent) = Fixture::with_agent().await;
    let (clients, address) = serve(&server).await;
    for (mode, no_agent, refused) in
        [(MODES[0], "No agent available", "api:22 is not allowed"), (MODES[1], "it has no agent", "502 Bad Gateway")]
    {
        let near = Fixture::new();
        near.route("edge", |route| route.transport = transport(address, mode, clients.client()));
        near.route("core", |route| route.transport = transport(address, mode, clients.client_of(&far.pki, None)));
        let hub = near.hub().await;
        for (destination, fragment) in [("nowhere:443", no_agent), ("api:22", refused)] {
            let error = hub.dial("edge", raw(destination)).await.unwrap_err().to_string();
            assert!(error.contains(fragment), "{error}");
        }
        hub.dial("core", raw("api:443")).await.unwrap_err();
    }
}

#[tokio::test]
async fn a_spoke_whose_transport_is_the_hubs_own_server_does_not_loop() {
    let (fixture, hub, _agent) = Fixture::with_agent().await;
    let (clients, address) = serve(&hub).await;
    let (_, mut pooled) = hub.envoy("edge", 1).await.unwrap();
    let mut reachability = hub.hub.reachability();
    fixture.route("edge", |route| route.transport = transport(address, KonnectivityMode::Grpc, clients.client()));
    with_timeout(reachability.wait_for(|all| all.get("edge").is_some_and(|it| it.pool_epoch == 1))).await.unwrap();
    assert_eq!(*hub.hub.pool_generation().borrow(), 0, "the other clusters keep their connections");
    assert_eq!(hub.envoy("edge", 1).await.unwrap().0, b'e');
    assert_eq!(hub.metric("tunnel_dials_total{transport=\"konnectivity\",outcome=\"connected\"}"), 1);
    assert!(echoes(&mut pooled).await);
}

#[tokio::test]
async fn http_connect_routes_by_request_target_without_alpn() {
    let (_fixture, hub, _agent) = Fixture::with_agent().await;
    let (clients, address) = serve(&hub).await;
    for (line, status) in [("CONNECT api:443", 200), ("CONNECT API:443", 500), ("CONNECT api", 400), ("GET /", 405)] {
        let tcp = TcpStream::connect(address).await.unwrap();
        let mut tls = TlsConnector::from(clients.client()).connect(address.ip().into(), tcp).await.unwrap();
        tls.write_all(format!("{line} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n").as_bytes()).await.unwrap();
        let head = with_timeout(read_head(&mut tls)).await.unwrap();
        assert!(head.starts_with(&format!("HTTP/1.1 {status} ")), "{line}: {head}");
    }
}
