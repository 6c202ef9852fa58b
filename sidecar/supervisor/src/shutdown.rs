//! Stops a sidecar on SIGTERM or SIGINT.

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use crate::task::{expect_progress, spawn, supervise};

/// Envoy exits before the sidecar gets SIGTERM, so only raw and forwarded streams are left. The charts' termination
/// grace period leaves time for this after `envoy.drainGrace`.
pub const TUNNEL_GRACE: Duration = Duration::from_secs(10);

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

/// Runs `work` until SIGTERM or SIGINT.
pub async fn run_until_signal(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    spawn("heartbeat", heartbeat());
    tokio::select! {
        result = supervise("xDS writer", work) => result,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

/// Hangs if the runtime does, for example because the task of a connection blocks its threads.
async fn heartbeat() {
    expect_progress();
    loop {
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
    }
}
