//! Waits until Envoy has accepted the latest configuration.

use std::sync::Arc;

use futures::future::BoxFuture;

/// Returns once Envoy has the newest issuer keys and client trust.
pub type ConfigApplied = Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;
