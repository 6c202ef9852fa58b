//! Publishes a snapshot of the tunnel registry whenever it changes.

use std::{sync::Arc, time::Duration};

use spokegate_supervisor::channel::{self, changed};
use tokio::time::{Instant, sleep};

use super::shared::Shared;

/// A survey walks the whole fleet. While agents arrive in a crowd, it gets a tenth of the time.
const REST_PER_SURVEY: u32 = 9;
const LEAST_REST: Duration = Duration::from_millis(10);

pub(super) async fn publish(shared: Arc<Shared>) {
    let mut changes = shared.directory.changes();
    loop {
        let start = Instant::now();
        let (offers, connected) = shared.directory.survey();
        shared.metrics.clusters.set(connected.values().filter(|connectivity| connectivity.data).count() as i64);
        channel::publish(&shared.offers, Arc::new(offers));
        channel::publish(&shared.connected, Arc::new(connected));
        sleep(LEAST_REST.max(start.elapsed() * REST_PER_SURVEY)).await;
        changed(&mut changes).await;
    }
}
