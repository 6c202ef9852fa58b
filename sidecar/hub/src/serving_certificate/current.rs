//! What a source of the serving certificate gives at one moment.

use std::time::SystemTime;

use spokegate_k8s::events::Event;
use spokegate_pki::bundle::Bundle;

use super::key_pair::Pair;

pub(super) const CONFIG_MAP: &str = "spokegate-ca";

/// What an origin has to serve at one moment.
#[derive(Default)]
pub(super) struct Current {
    pub pair: Option<Pair>,
    /// What callers should trust. With `None` the ConfigMap is left as it is.
    pub cas: Option<Bundle>,
    pub events: Vec<Event>,
    /// When to look again.
    pub wake: Vec<Option<SystemTime>>,
}
