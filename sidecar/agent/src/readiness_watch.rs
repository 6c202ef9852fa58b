//! Tells the hub whether the pod serves, so that it prefers another replica to one that does not.
//!
//! Only the hub opens the control channel. It polls an idle agent a few times an hour, but at once
//! when a tunnel connects, so an agent redials when it stops serving or its status changes.

use std::time::Duration;

use spokegate_supervisor::sleep;

use crate::{cluster_info::InfoReceiver, control_server::ReadinessCheck};

/// A probe stays within the pod, and costs as much as the kubelet's.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// In a rolling upgrade, the hub must know that the new pod serves before the old one has drained.
const UNREADY_PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// A single failure may only mean that Envoy is loading an xDS file.
const FAILURE_THRESHOLD: u32 = 2;

/// Begins with a pod that does not serve yet. Calls `redial` once in each later failure: from then on
/// the hub polls by itself, until the pod serves.
pub async fn run(readiness_check: ReadinessCheck, set_serving: impl Fn(bool), redial: impl Fn()) {
    loop {
        while readiness_check().await.is_err() {
            sleep(UNREADY_PROBE_INTERVAL).await;
        }
        set_serving(true);
        let mut failures = 0;
        while failures < FAILURE_THRESHOLD {
            sleep(PROBE_INTERVAL).await;
            failures = if readiness_check().await.is_ok() { 0 } else { failures + 1 };
        }
        set_serving(false);
        redial();
    }
}

pub async fn redial_on_change(mut info: InfoReceiver, redial: impl Fn()) {
    // The first tunnels wait for the first value.
    let _ = info.wait_for(|info| info.synced().is_some()).await;
    while info.changed().await.is_ok() {
        redial();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn consecutive_failures_are_reported_once_and_single_ones_never() {
        let probes = "--++-++-----+--++";
        let (script, events) = (Mutex::new(probes.chars()), Arc::new(Mutex::new(String::new())));
        let recorded = events.clone();
        let readiness_check = move || {
            let Some(probe) = script.lock().unwrap().next() else { return std::future::pending().boxed() };
            recorded.lock().unwrap().push(probe);
            std::future::ready(if probe == '+' { Ok(()) } else { Err(anyhow::anyhow!("down")) }).boxed()
        };
        let record = |mark| events.lock().unwrap().push(mark);
        let watch = run(Arc::new(readiness_check), |serves| record(if serves { 'S' } else { 'U' }), || record('!'));
        tokio::time::timeout(100 * PROBE_INTERVAL, watch).await.unwrap_err();
        assert_eq!(*events.lock().unwrap(), "--+S+-++--U!---+S--U!+S+");
    }
}
