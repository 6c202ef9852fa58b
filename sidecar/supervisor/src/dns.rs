//! Name resolution with a bound. `getaddrinfo` takes a thread, and goes on after its caller has given up.

use std::{
    io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
};

use tokio::{sync::Semaphore, task::spawn_blocking};

/// Half of tokio's blocking threads, so that the API server's name can still be resolved.
static LOOKUPS: Semaphore = Semaphore::const_new(256);

/// Waits for its turn, so the caller must have a timeout.
pub async fn lookup_host(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Ok(ip) = host.parse::<IpAddr>() {
        return Ok(vec![(ip, port).into()]);
    }
    let (permit, host) = (LOOKUPS.acquire().await, host.to_owned());
    spawn_blocking(move || {
        let _permit = permit;
        Ok((host, port).to_socket_addrs()?.collect())
    })
    .await?
}
