//! Opens a sidecar's TCP ports and Unix sockets.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
};

use anyhow::Context;
use tokio::net::{TcpListener, UnixListener};

/// The configured address, or else `port` on the wildcard address, dual-stack if the pod has IPv6.
pub fn bind_address(configured: Option<SocketAddr>, port: u16) -> SocketAddr {
    configured.unwrap_or_else(|| {
        let has_ipv6 = std::net::TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok();
        SocketAddr::new(if has_ipv6 { IpAddr::from(Ipv6Addr::UNSPECIFIED) } else { Ipv4Addr::UNSPECIFIED.into() }, port)
    })
}

pub async fn listen(configured: Option<SocketAddr>, port: u16) -> anyhow::Result<TcpListener> {
    let address = bind_address(configured, port);
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

/// Replaces the socket that a killed sidecar has left behind.
pub fn listen_unix(path: &Path) -> io::Result<UnixListener> {
    let listener = match std::fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => UnixListener::bind(path),
    };
    listener.map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {}: {error}", path.display())))
}
