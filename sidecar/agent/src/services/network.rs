//! What the agent asks of its own network: addresses of names, and whether an address is its own.

use std::{
    net::{IpAddr, SocketAddr, UdpSocket},
    time::Duration,
};

/// A caller must have its 503 within five seconds.
const DNS_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) async fn addresses_of(host: &str) -> Result<Vec<IpAddr>, String> {
    match tokio::time::timeout(DNS_TIMEOUT, tokio::net::lookup_host((host, 0))).await {
        Ok(Ok(sockets)) => Ok(sockets.map(|socket| socket.ip().to_canonical()).collect()),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err("DNS did not answer".into()),
    }
}

pub(super) async fn sockets_of(host: &str, port: u16) -> Result<Vec<SocketAddr>, String> {
    Ok(addresses_of(host).await?.into_iter().map(|address| SocketAddr::new(address, port)).collect())
}

/// Only an address of this network namespace can be bound. Nothing is sent.
pub(super) fn is_local(address: IpAddr) -> bool {
    address.is_loopback() || address.is_unspecified() || UdpSocket::bind((address, 0)).is_ok()
}

/// Clouds serve a node's credentials at such addresses, so Kubernetes refuses them as endpoints too.
pub(super) fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}
