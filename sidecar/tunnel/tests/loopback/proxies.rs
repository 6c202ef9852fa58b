//! Forward proxies, and load balancers with PROXY protocol, between agent and hub.

use std::net::SocketAddr;

use spokegate_tunnel::Proxy;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy_bidirectional},
    net::TcpStream,
};
use tokio_rustls::TlsAcceptor;

use crate::fixture::*;

/// Lets the user `me` with the password `p@ss` reach `hub`, and nothing else.
async fn forward_proxy(mut client: impl AsyncRead + AsyncWrite + Unpin, hub: SocketAddr) -> std::io::Result<()> {
    let head = read_head(&mut client).await?;
    if !head.contains("\r\nProxy-Authorization: Basic bWU6cEBzcw==\r\n") {
        return client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n").await;
    }
    if !head.starts_with(&format!("CONNECT {hub} HTTP/1.1\r\n")) {
        return client.write_all(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n").await;
    }
    client.write_all(b"HTTP/1.0 200 Connection established\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut TcpStream::connect(hub).await?).await.map(drop)
}

#[tokio::test]
async fn the_agent_dials_through_a_proxy_and_explains_each_refusal() {
    let (fixture, hub) = Fixture::with_hub().await;
    let (address, corporate) = (hub.address, Pki::new());
    let plain = server(move |client| forward_proxy(client, address)).await;
    let acceptor = TlsAcceptor::from(corporate.server(false));
    let secure = server(move |client| {
        let accept = acceptor.accept(client);
        async move { forward_proxy(accept.await?, address).await }
    })
    .await;
    let start = async |url: String, no_proxy, ca: Option<String>, hub| {
        let proxy = Proxy::new(Some(&url), Some(no_proxy), ca.as_deref()).unwrap();
        TestAgent::start(fixture.pki.joined("edge"), b'e', &[hub], proxy).await
    };
    for (url, no_proxy, ca) in [
        (format!("http://me:p%40ss@{plain}"), ".svc", None),
        (format!("https://me:p%40ss@{secure}"), ".svc", Some(corporate.pem())),
        (format!("http://me:wrong@{plain}"), "127.0.0.0/8", None),
    ] {
        let agent = start(url, no_proxy, ca, address).await;
        agent.wait_ready().await;
        round_trip(hub.envoy("edge", 1).await.unwrap().1, 2 << 20).await;
        drop(agent);
        wait_until(|| hub.metric("tunnels") == 0).await;
    }
    for (url, destination, fragment) in [
        (format!("http://me:wrong@{plain}"), address, "407 Proxy Authentication Required; put a user and password"),
        (format!("http://me:p%40ss@{plain}"), hub.peer_address, "403 Forbidden; it must allow CONNECT"),
        (format!("https://me:p%40ss@{secure}"), address, "give its CA in the value proxy.ca"),
    ] {
        start(url, ".svc", None, destination).await.wait_for_error(fragment).await;
    }
}

#[tokio::test]
async fn with_proxy_protocol_the_header_is_required() {
    let fixture = Fixture::new();
    let hub = fixture.hub_with(true).await;
    let balancer = LoadBalancer::start(hub.address, b"PROXY TCP4 192.0.2.7 192.0.2.1 4000 8091\r\n").await;
    let _agent = fixture.agent("edge", b'e', balancer.address).await;
    assert_eq!(hub.envoy("edge", 1).await.unwrap().0, b'e');
    let bare = TestAgent::start(fixture.pki.joined("core"), b'k', &[hub.address], Proxy::none()).await;
    bare.wait_for_error("PROXY protocol").await;
}
