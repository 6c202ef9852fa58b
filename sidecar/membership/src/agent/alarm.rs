//! Tells the hub when the pod stops serving. Only the hub starts control, and it calls a quiet agent
//! a few times an hour; but it calls at once when a tunnel arrives, so the agent dials anew.

use std::time::Duration;

use super::Serving;

/// A look stays within the pod, and costs what one readiness probe does.
const LOOK_INTERVAL: Duration = Duration::from_secs(5);
/// One failed look may be an Envoy that is just taking a new file.
const FAILURES_BORNE: u32 = 1;

/// Calls `redial` once in each failure. From then on the hub calls by itself, until the pod serves.
pub async fn keep_watch(serving: Serving, redial: impl Fn()) {
    let mut failures = 0_u32;
    loop {
        tokio::time::sleep(LOOK_INTERVAL).await;
        failures = if serving().await.is_ok() { 0 } else { failures.saturating_add(1) };
        if failures == FAILURES_BORNE + 1 {
            redial();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_lasting_failure_is_told_once_and_nothing_else_is() {
        let looks = "++-++-----+--++";
        let (script, story) = (Mutex::new(looks.chars()), Arc::new(Mutex::new(String::new())));
        let told = story.clone();
        let serving = move || {
            let Some(look) = script.lock().unwrap().next() else { return std::future::pending().boxed() };
            told.lock().unwrap().push(look);
            std::future::ready(if look == '+' { Ok(()) } else { Err("down".into()) }).boxed()
        };
        let watch = keep_watch(Arc::new(serving), || story.lock().unwrap().push('!'));
        tokio::time::timeout(100 * LOOK_INTERVAL, watch).await.unwrap_err();
        assert_eq!(*story.lock().unwrap(), "++-++--!---+--!++");
    }
}
