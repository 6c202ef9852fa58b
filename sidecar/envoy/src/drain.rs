//! Graceful drain: Envoy's preStop hook and the sidecar's handler. Clients reconnect, and open requests finish.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use futures::{FutureExt, future::BoxFuture};
use spokegate_supervisor::{Readiness, listen::listen_unix, spawn};
use tokio::{sync::watch, time::Instant};
use warp::Filter;

use crate::{
    admin::{AdminClient, unix_client},
    state_dir::StateDir,
};

/// Load balancers and kube-proxy remove a terminating pod's endpoint with some delay.
const ENDPOINT_PROPAGATION_DELAY: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// The directory shared with the sidecar
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = unix_client(StateDir::at(&args.state_dir).drain_socket()).build()?;
    let response = client.post("http://sidecar/drain").send().await.context("the sidecar does not answer")?;
    println!("{}", response.error_for_status()?.text().await?);
    Ok(())
}

/// Serves the preStop hook. `on_drain` runs first, and takes the pod out of tunnel selection.
pub fn serve(
    state: &StateDir,
    admin: AdminClient,
    grace: Duration,
    on_drain: BoxFuture<'static, ()>,
) -> anyhow::Result<Readiness> {
    let listener = listen_unix(&state.drain_socket())?;
    let (sender, readiness) = watch::channel(Ok(()));
    let drain = async move {
        sender.send_modify(|readiness| *readiness = Err("the pod is draining".into()));
        let deadline = Instant::now() + grace;
        on_drain.await;
        let outcome = drain_envoy(&admin, deadline).await.unwrap_or_else(|error| format!("{error:#}"));
        tracing::info!("drained: {outcome}");
        outcome
    };
    let drain = drain.boxed().shared();
    let route = warp::post().and(warp::path!("drain")).then(move || drain.clone());
    spawn("drain server", warp::serve(route).incoming(listener).run());
    Ok(readiness)
}

async fn drain_envoy(admin: &AdminClient, deadline: Instant) -> anyhow::Result<String> {
    admin.start_draining().await?;
    tokio::time::sleep_until(deadline.min(Instant::now() + ENDPOINT_PROPAGATION_DELAY)).await;
    loop {
        match admin.open_requests().await? {
            0 => return Ok("no request is open".into()),
            open if Instant::now() >= deadline => {
                return Ok(format!("the grace period expired with {open} streams open"));
            }
            _ => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
