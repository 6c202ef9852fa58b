//! Publishes a snapshot of the tunnel registry whenever it changes.

use std::{sync::Arc, time::Duration};

use spokegate_supervisor::channel::{self, changed};
use tokio::time::{Instant, sleep};

use super::shared::Shared;

/// A snapshot iterates over the whole fleet. While many agents connect, it gets at most a tenth of the time.
const THROTTLE_FACTOR: u32 = 9;
const MIN_INTERVAL: Duration = Duration::from_millis(10);

pub(super) async fn publish(shared: Arc<Shared>) {
    let mut changes = shared.registry.changes();
    loop {
        let start = Instant::now();
        let (local_tunnels, connected) = shared.registry.snapshot();
        shared.metrics.clusters.set(connected.values().filter(|connectivity| connectivity.data).count() as i64);
        channel::publish(&shared.local_tunnels, Arc::new(local_tunnels));
        channel::publish(&shared.connected, Arc::new(connected));
        sleep(MIN_INTERVAL.max(start.elapsed() * THROTTLE_FACTOR)).await;
        changed(&mut changes).await;
    }
}
