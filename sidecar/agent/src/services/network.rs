//! DNS lookups and address classification.

use std::{
    net::{IpAddr, SocketAddr, UdpSocket},
    time::Duration,
};

/// A caller must get its 503 within five seconds.
const DNS_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Debug, thiserror::Error)]
pub(super) enum DnsError {
    #[error(transparent)]
    Lookup(#[from] std::io::Error),
    #[error("DNS did not answer")]
    Timeout,
}

pub(super) async fn lookup_addresses(host: &str) -> Result<Vec<IpAddr>, DnsError> {
    let lookup = tokio::time::timeout(DNS_TIMEOUT, spokegate_supervisor::lookup_host(host, 0));
    let sockets = lookup.await.map_err(|_| DnsError::Timeout)??;
    Ok(sockets.iter().map(|socket| socket.ip().to_canonical()).collect())
}

pub(super) async fn lookup_sockets(host: &str, port: u16) -> Result<Vec<SocketAddr>, DnsError> {
    Ok(lookup_addresses(host).await?.into_iter().map(|address| SocketAddr::new(address, port)).collect())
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
