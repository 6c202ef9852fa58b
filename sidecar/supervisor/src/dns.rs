//! Name resolution with a bound. `getaddrinfo` takes a thread, and goes on after its caller has given up.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::{
    sync::{Semaphore, watch},
    task::spawn_blocking,
};

type Pending = watch::Receiver<Option<Arc<io::Result<Vec<SocketAddr>>>>>;

/// Half of tokio's blocking threads, so that the API server's name can still be resolved.
static LOOKUPS: Semaphore = Semaphore::const_new(256);
/// Callers share the lookup of a host, so that one name that hangs takes one thread.
static IN_FLIGHT: Mutex<BTreeMap<String, Pending>> = Mutex::new(BTreeMap::new());

fn in_flight() -> MutexGuard<'static, BTreeMap<String, Pending>> {
    IN_FLIGHT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits for its turn, so the caller must have a timeout.
pub async fn lookup_host(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Ok(ip) = host.parse::<IpAddr>() {
        return Ok(vec![(ip, port).into()]);
    }
    let mut sockets = shared_lookup(host, |host| Ok((host, 0).to_socket_addrs()?.collect())).await?;
    sockets.iter_mut().for_each(|socket| socket.set_port(port));
    Ok(sockets)
}

async fn shared_lookup(
    host: &str,
    resolve: impl FnOnce(&str) -> io::Result<Vec<SocketAddr>> + Send + 'static,
) -> io::Result<Vec<SocketAddr>> {
    let running = in_flight().get(host).cloned();
    let mut pending = match running {
        Some(pending) => pending,
        None => {
            let permit = LOOKUPS.acquire().await;
            let start = |host: &String| {
                let ((sender, pending), host) = (watch::channel(None), host.clone());
                spawn_blocking(move || {
                    let result = resolve(&host);
                    in_flight().remove(&host);
                    sender.send_replace(Some(Arc::new(result)));
                    drop(permit);
                });
                pending
            };
            in_flight().entry(host.into()).or_insert_with_key(start).clone()
        }
    };
    let result = pending.wait_for(Option::is_some).await.map_err(io::Error::other)?.clone();
    match result.as_deref() {
        Some(Err(error)) => Err(io::Error::new(error.kind(), error.to_string())),
        found => Ok(found.into_iter().flatten().flatten().copied().collect()),
    }
}

#[cfg(test)]
mod tests {
    use futures::{future::try_join_all, poll};

    use super::*;

    #[tokio::test]
    async fn a_name_that_hangs_for_many_callers_delays_no_other() {
        let (gate, address) = (Arc::new(std::sync::Barrier::new(2)), SocketAddr::from(([192, 0, 2, 1], 0)));
        let lookup = |_| {
            let gate = gate.clone();
            Box::pin(shared_lookup("hangs.test", move |_| {
                gate.wait();
                Ok(vec![address])
            }))
        };
        let mut callers: Vec<_> = (0..1000).map(lookup).collect();
        for caller in &mut callers {
            assert!(poll!(tokio::task::unconstrained(caller)).is_pending());
        }
        let other = shared_lookup("other.test", |_| Err(io::ErrorKind::NotFound.into())).await;
        assert_eq!(other.unwrap_err().kind(), io::ErrorKind::NotFound);
        gate.wait();
        assert_eq!(try_join_all(callers).await.unwrap(), vec![vec![address]; 1000]);
    }
}
