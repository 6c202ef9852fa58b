//! The reconnect loop of one tunnel. A replacement is always open before the old tunnel is retired.

use std::{sync::Arc, time::Duration};

use rustls::ClientConfig;
use spokegate_api::Address;
use spokegate_supervisor::{Backoff, changed, first_success, idle};
use tokio::time::Instant;

use super::{
    shared::Shared,
    tunnel::{OpenError, Tunnel},
};

/// With jitter a delay is at most twice this, so agents are back within 5 s of a hub's return.
const MAX_BACKOFF: Duration = Duration::from_secs(2);
const MAX_SPARE_BACKOFF: Duration = Duration::from_secs(20);
/// A tunnel that ends sooner does not reset the backoff, or a flapping hub would be hammered.
const MIN_STABLE_UPTIME: Duration = Duration::from_secs(2);
/// Delay before the hub's next address is tried in parallel.
const ATTEMPT_DELAY: Duration = Duration::from_secs(1);

struct ActiveTunnel {
    tunnel: Tunnel,
    tls: Arc<ClientConfig>,
    address: Address,
    opened_at: Instant,
}

pub(super) async fn run(shared: Arc<Shared>, slot: usize) {
    let (mut tls_input, mut address_input) = (shared.config.tls.clone(), shared.config.addresses.clone());
    let mut backoff = Backoff::for_reconnect(if slot == 0 { MAX_BACKOFF } else { MAX_SPARE_BACKOFF });
    let mut current: Option<ActiveTunnel> = None;
    loop {
        let (tls, addresses) = (tls_input.borrow_and_update().clone(), address_input.borrow_and_update().clone());
        shared.update(|health| health.required = tls.is_none() || !addresses.is_empty());
        let step = async {
            let Some(tls) = tls.filter(|_| !addresses.is_empty()) else {
                current.take().inspect(|old| old.tunnel.retire());
                return std::future::pending().await;
            };
            if let Some(open) = &current
                && Arc::ptr_eq(&open.tls, &tls)
                && addresses.contains(&open.address)
            {
                open.tunnel.needs_replacing().await;
                if open.opened_at.elapsed() >= MIN_STABLE_UPTIME {
                    backoff.reset();
                }
                backoff.wait().await;
            }
            loop {
                if slot > 0 && current.is_some() {
                    wait_for_first_tunnel(&shared).await;
                }
                match dial(&shared, &tls, &addresses, slot).await {
                    Ok(new) => break drop(current.replace(new).inspect(|old| old.tunnel.retire())),
                    Err(errors) => {
                        let mut messages: Vec<_> = errors.iter().map(ToString::to_string).collect();
                        messages.sort();
                        shared.record_error(messages.join(". "));
                    }
                }
                backoff.wait().await;
            }
        };
        tokio::select! {
            () = step => continue,
            () = changed(&mut tls_input) => {}
            () = changed(&mut address_input) => {}
        }
        backoff.reset();
    }
}

/// After an outage a whole fleet dials at once. Its spare tunnels wait until all have had time for a first.
async fn wait_for_first_tunnel(shared: &Shared) {
    let (start, mut status) = (Instant::now(), shared.status.subscribe());
    let _ = idle(status.wait_for(Result::is_ok)).await;
    if start.elapsed() >= MAX_BACKOFF {
        Backoff::new(MAX_SPARE_BACKOFF, MAX_SPARE_BACKOFF).wait().await;
    }
}

async fn dial(
    shared: &Arc<Shared>,
    tls: &Arc<ClientConfig>,
    addresses: &[Address],
    slot: usize,
) -> Result<ActiveTunnel, Vec<OpenError>> {
    // Each slot starts at another address, so that the tunnels take different paths if there are any.
    let attempts = addresses.iter().cycle().skip(slot).take(addresses.len()).map(|address| async move {
        let tunnel = Tunnel::open(shared, tls, address).await?;
        Ok(ActiveTunnel { tunnel, tls: tls.clone(), address: address.clone(), opened_at: Instant::now() })
    });
    first_success(attempts.collect(), ATTEMPT_DELAY).await
}
