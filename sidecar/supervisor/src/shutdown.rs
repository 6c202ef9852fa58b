//! Stops a sidecar on SIGTERM or SIGINT.

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use crate::task::supervise;

/// Envoy exits before the sidecar gets SIGTERM, so only raw and forwarded streams are left. The charts' termination
/// grace period leaves time for this after `envoy.drainGrace`.
pub const TUNNEL_GRACE: Duration = Duration::from_secs(10);

/// Runs `work` until SIGTERM or SIGINT.
pub async fn run_until_signal(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        result = supervise("xDS writer", work) => result,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}
