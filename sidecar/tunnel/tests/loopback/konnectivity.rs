//! The transport and the hub's own server, against each other. Between two hubs, since the server
//! is the one that has the tunnel.

use std::{net::SocketAddr, sync::Arc};

use rustls::ClientConfig;
use spokegate_tunnel::*;
use tokio::{io::AsyncWriteExt, net::TcpStream, sync::watch};
use tokio_rustls::TlsConnector;

use crate::rig::*;

const MODES: [KonnectivityMode; 2] = [KonnectivityMode::Grpc, KonnectivityMode::HttpConnect];

async fn serve(replica: &Replica, clients: &Pki) -> SocketAddr {
    let (listener, address) = listen().await;
    let lookup: IdentifierLookup = Arc::new(|address| match address.host() {
        host if host == name("edge").service_proxy_host() && address.port() == 7443 => {
            Some((name("edge"), DialTarget::Data))
        }
        "api" => Some((name("edge"), DialTarget::Raw(address.clone()))),
        _ => None,
    });
    let tls = watch::Sender::new(Some(clients.server(true))).subscribe();
    replica.hub.serve_konnectivity(KonnectivityConfig { listener, tls, lookup });
    address
}

fn transport(address: SocketAddr, mode: KonnectivityMode, tls: Arc<ClientConfig>) -> Transport {
    Transport::Konnectivity(KonnectivityProxy { address: address.into(), mode, server_name: None, tls })
}

#[tokio::test]
async fn both_modes_carry_data_and_raw_tcp_and_are_cut_with_the_spoke() {
    let (far, clients) = (Rig::new(), Pki::new());
    let server = far.hub().await;
    let agent = far.agent("edge", b'e', server.address).await;
    let address = serve(&server, &clients).await;
    for mode in MODES {
        let near = Rig::new();
        near.route("edge", |route| route.transport = transport(address, mode, clients.client()));
        let hub = near.hub().await;
        let (greeting, socket) = hub.envoy("edge", 1).await.unwrap();
        assert_eq!(greeting, b'e');
        round_trip(socket, 8 << 20).await;
        let (greeting, mut raw) = hub.dial("edge", DialTarget::Raw("api:443".parse().unwrap())).await.unwrap();
        assert_eq!(greeting, b'r');
        let (_, mut open) = hub.envoy("edge", 1).await.unwrap();
        near.route("edge", |route| route.suspended = true);
        ends(&mut open).await;
        ends(&mut raw).await;
        drop(raw);
        until(|| server.metric("tunnel_streams") == 0 && agent.metric("tunnel_streams") == 0).await;
    }
}

#[tokio::test]
async fn a_failed_dial_says_why_and_a_client_of_another_ca_is_turned_away() {
    let (far, clients) = (Rig::new(), Pki::new());
    let server = far.hub().await;
    let _agent = far.agent("edge", b'e', server.address).await;
    let address = serve(&server, &clients).await;
    for (mode, no_agent, refused) in
        [(MODES[0], "No agent available", "api:22 is not allowed"), (MODES[1], "it has no agent", "502 Bad Gateway")]
    {
        let near = Rig::new();
        near.route("edge", |route| route.transport = transport(address, mode, clients.client()));
        near.route("core", |route| route.transport = transport(address, mode, clients.client_of(&far.pki, None)));
        let hub = near.hub().await;
        for (destination, words) in [("nowhere:443", no_agent), ("api:22", refused)] {
            let error = hub.dial("edge", DialTarget::Raw(destination.parse().unwrap())).await.unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
        hub.dial("core", DialTarget::Raw("api:443".parse().unwrap())).await.unwrap_err();
    }
}

#[tokio::test]
async fn a_spoke_whose_transport_is_the_hubs_own_server_does_not_loop() {
    let (rig, clients) = (Rig::new(), Pki::new());
    let hub = rig.hub().await;
    let _agent = rig.agent("edge", b'e', hub.address).await;
    let address = serve(&hub, &clients).await;
    let (_, mut pooled) = hub.envoy("edge", 1).await.unwrap();
    let mut pool_generation = hub.hub.pool_generation();
    rig.route("edge", |route| route.transport = transport(address, KonnectivityMode::Grpc, clients.client()));
    in_time(pool_generation.changed()).await.unwrap();
    assert_eq!(hub.envoy("edge", 1).await.unwrap().0, b'e');
    assert_eq!(hub.metric("tunnel_dials_total{transport=\"konnectivity\",outcome=\"connected\"}"), 1);
    assert!(echoes(&mut pooled).await);
}

#[tokio::test]
async fn http_connect_goes_by_the_request_target_and_needs_no_alpn() {
    let (rig, clients) = (Rig::new(), Pki::new());
    let hub = rig.hub().await;
    let _agent = rig.agent("edge", b'e', hub.address).await;
    let address = serve(&hub, &clients).await;
    for (line, status) in [("CONNECT api:443", 200), ("CONNECT API:443", 500), ("CONNECT api", 400), ("GET /", 405)] {
        let tcp = TcpStream::connect(address).await.unwrap();
        let mut tls = TlsConnector::from(clients.client()).connect(address.ip().into(), tcp).await.unwrap();
        tls.write_all(format!("{line} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n").as_bytes()).await.unwrap();
        let head = in_time(read_head(&mut tls)).await.unwrap();
        assert!(head.starts_with(&format!("HTTP/1.1 {status} ")), "{line}: {head}");
    }
}
