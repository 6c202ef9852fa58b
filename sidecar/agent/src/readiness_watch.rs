//! Tells the hub whether the pod serves, so that it prefers another replica to one that does not.
//!
//! Only the hub opens the control channel. It polls an idle agent a few times an hour, but at once
//! when a tunnel connects, so an agent redials when it stops serving or its status changes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{FutureExt, TryFutureExt};
use spokegate_supervisor::{Readiness, sleep};

use crate::{cluster_info::InfoReceiver, control_server::ReadinessCheck};

/// A probe stays within the pod, and costs as much as the kubelet's.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// In a rolling upgrade, the hub must know that the new pod serves before the old one has drained.
const UNREADY_PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// A single failure may only mean that Envoy is loading an xDS file.
const FAILURE_THRESHOLD: u32 = 2;

/// The check for the control channel, and a flag that it sets whenever it tells the hub that the pod serves.
pub fn reported(readiness_check: ReadinessCheck) -> (ReadinessCheck, Arc<AtomicBool>) {
    let was_reported = Arc::<AtomicBool>::default();
    let flag = was_reported.clone();
    let check = move || {
        let flag = flag.clone();
        readiness_check().map_ok(move |()| flag.store(true, Relaxed)).boxed()
    };
    (Arc::new(check), was_reported)
}

/// Begins with a pod that does not serve yet. Calls `redial` once in each later failure: from then on
/// the hub polls by itself, until the pod serves. It may see that between two probes, hence `was_reported`.
pub async fn run(
    readiness_check: ReadinessCheck,
    mut api_server: Readiness,
    was_reported: Arc<AtomicBool>,
    set_serving: impl Fn(bool),
    redial: impl Fn(),
) {
    loop {
        while readiness_check().await.is_err() && !was_reported.load(Relaxed) {
            sleep(UNREADY_PROBE_INTERVAL).await;
        }
        set_serving(true);
        let checks_fail = async {
            let mut failures = 0;
            while failures < FAILURE_THRESHOLD {
                sleep(PROBE_INTERVAL).await;
                failures = if readiness_check().await.is_ok() { 0 } else { failures + 1 };
            }
        };
        tokio::select! {
            () = checks_fail => {}
            Ok(()) = api_server.wait_for(Result::is_err).map_ok(drop) => {}
        }
        was_reported.store(false, Relaxed);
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
    use std::sync::Mutex;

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
        let watch = run(
            Arc::new(readiness_check),
            tokio::sync::watch::channel(Ok(())).1,
            Arc::default(),
            |serves| record(if serves { 'S' } else { 'U' }),
            || record('!'),
        );
        tokio::time::timeout(100 * PROBE_INTERVAL, watch).await.unwrap_err();
        assert_eq!(*events.lock().unwrap(), "--+S+-++--U!---+S--U!+S+");
    }

    #[tokio::test(start_paused = true)]
    async fn a_pod_that_only_the_hub_has_seen_ready_redials_when_it_fails() {
        let (for_hub, was_reported) = reported(Arc::new(|| std::future::ready(Ok(())).boxed()));
        for_hub().await.unwrap();
        let (down, redials) = (Arc::new(|| std::future::ready(Err(anyhow::anyhow!("down"))).boxed()), Mutex::new(0));
        let watch =
            run(down, tokio::sync::watch::channel(Ok(())).1, was_reported, |_| (), || *redials.lock().unwrap() += 1);
        tokio::time::timeout(100 * PROBE_INTERVAL, watch).await.unwrap_err();
        assert_eq!(*redials.lock().unwrap(), 1);
    }
}
