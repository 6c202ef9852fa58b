//! The settings of the two containers that both hub and agent pods have.

use std::time::Duration;

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Envoy {
    /// Envoy sheds load as its heap nears this. Keep it under the container's limit; 0 is no limit.
    pub max_heap_bytes: u64,
    /// How long streams may continue once the pod is terminating.
    #[serde(with = "humantime_serde")]
    pub drain_grace: Duration,
}

impl Default for Envoy {
    fn default() -> Self {
        Self { max_heap_bytes: 0, drain_grace: Duration::from_secs(30) }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Sidecar {
    /// The container's memory limit; 0 is no limit.
    pub memory_limit_bytes: usize,
}

impl Sidecar {
    /// The part of its memory that stalled streams may hold.
    pub fn max_unread_bytes(&self) -> usize {
        if self.memory_limit_bytes == 0 { 1 << 30 } else { self.memory_limit_bytes / 3 }
    }
}
