//! Whether one part of a sidecar is ready.

use tokio::sync::watch;

/// `Err` says why a part is not ready.
pub type Readiness = watch::Receiver<Result<(), String>>;
