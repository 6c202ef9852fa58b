//! The readiness of one component of a sidecar.

use tokio::sync::watch;

use crate::{any_change, latest, publish, spawn};

/// `Err` holds the component's line in the body of a failing `/readyz`.
pub type Readiness = watch::Receiver<Result<(), String>>;

/// The first failure among `checks`, or `Ok`.
pub fn all_ready(name: &'static str, mut checks: Vec<Readiness>) -> Readiness {
    let first_failure = |checks: &mut [Readiness]| checks.iter_mut().map(latest).fold(Ok(()), Result::and);
    let (sender, receiver) = watch::channel(first_failure(&mut checks));
    spawn(name, async move {
        loop {
            any_change(checks.iter_mut().collect::<Vec<_>>()).await;
            publish(&sender, first_failure(&mut checks));
        }
    });
    receiver
}
