//! Tells the hub whether the pod serves, so that it prefers another replica to one that does not.
//!
//! Only the hub starts control, and it calls a quiet agent a few times an hour; but it calls at once
//! when a tunnel arrives, so an agent that stops serving, or has something new to report, dials anew.

use std::time::Duration;

use tokio::time::sleep;

use crate::{cluster_info::InfoReceiver, control_server::ReadinessCheck};

/// A look stays within the pod, and costs what one readiness probe does.
const LOOK_INTERVAL: Duration = Duration::from_secs(5);
/// In a rolling upgrade, the hub must know that the new pod serves before the old one has drained.
const EAGER_INTERVAL: Duration = Duration::from_millis(500);
/// One failed look may be an Envoy that is just taking a new file.
const FAILURES_BORNE: u32 = 1;

/// Begins with a pod that does not serve yet. Calls `redial` once in each later failure: from then on
/// the hub calls by itself, until the pod serves.
pub async fn keep_watch(readiness_check: ReadinessCheck, tell: impl Fn(bool), redial: impl Fn()) {
    loop {
        while readiness_check().await.is_err() {
            sleep(EAGER_INTERVAL).await;
        }
        tell(true);
        let mut failures = 0;
        while failures <= FAILURES_BORNE {
            sleep(LOOK_INTERVAL).await;
            failures = if readiness_check().await.is_ok() { 0 } else { failures + 1 };
        }
        tell(false);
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
    async fn each_lasting_failure_is_told_once_and_nothing_else_is() {
        let looks = "--++-++-----+--++";
        let (script, story) = (Mutex::new(looks.chars()), Arc::new(Mutex::new(String::new())));
        let told = story.clone();
        let readiness_check = move || {
            let Some(look) = script.lock().unwrap().next() else { return std::future::pending().boxed() };
            told.lock().unwrap().push(look);
            std::future::ready(if look == '+' { Ok(()) } else { Err("down".into()) }).boxed()
        };
        let note = |mark| story.lock().unwrap().push(mark);
        let watch = keep_watch(Arc::new(readiness_check), |serves| note(if serves { 'S' } else { 'U' }), || note('!'));
        tokio::time::timeout(100 * LOOK_INTERVAL, watch).await.unwrap_err();
        assert_eq!(*story.lock().unwrap(), "--+S+-++--U!---+S--U!+S+");
    }
}
