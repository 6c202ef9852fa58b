//! The result of reconciling a source of the serving certificate.

use std::time::SystemTime;

use spokegate_k8s::Event;
use spokegate_pki::bundle::Bundle;

use super::key_pair::ValidatedKeyPair;

#[derive(Default)]
pub(super) struct Reconciled {
    pub pair: Option<ValidatedKeyPair>,
    /// The CAs that callers should trust. With `None` the ConfigMap is left unchanged.
    pub cas: Option<Bundle>,
    pub events: Vec<Event>,
    /// Requeue at the earliest of these.
    pub requeue_at: Vec<Option<SystemTime>>,
}
