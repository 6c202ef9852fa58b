//! The readiness of one component of a sidecar.

use tokio::sync::watch;

/// `Err` holds the component's line in the body of a failing `/readyz`.
pub type Readiness = watch::Receiver<Result<(), String>>;
