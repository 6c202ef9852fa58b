//! Opens a sidecar's TCP ports.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::Context;
use tokio::net::TcpListener;

/// The address given, or else `port` on all addresses of both families, where the pod has both.
pub fn bind_address(given: Option<SocketAddr>, port: u16) -> SocketAddr {
    given.unwrap_or_else(|| {
        let has_ipv6 = std::net::TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok();
        SocketAddr::new(if has_ipv6 { IpAddr::from(Ipv6Addr::UNSPECIFIED) } else { Ipv4Addr::UNSPECIFIED.into() }, port)
    })
}

pub async fn listen(given: Option<SocketAddr>, port: u16) -> anyhow::Result<TcpListener> {
    let address = bind_address(given, port);
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}
