//! The filter's metrics. proxy-wasm has no labels, so they are in the name, for Envoy's `stats_tags`.

use proxy_wasm::{hostcalls, types::MetricType};
use spokegate_policy::{audit::AuthMethod, engine::Decision};

pub struct Counters {
    /// By authentication method, then by token cache hit or miss.
    decisions: [[Option<u32>; 2]; AuthMethod::ALL.len()],
}

impl Counters {
    pub fn define() -> Self {
        let define = |auth_method: AuthMethod, cache: &str| {
            let name = format!("authentications.method.{}.cache.{cache}.total", auth_method.as_str());
            hostcalls::define_metric(MetricType::Counter, &name).ok()
        };
        Self { decisions: AuthMethod::ALL.map(|auth_method| ["hit", "miss"].map(|cache| define(auth_method, cache))) }
    }

    pub fn count(&self, decision: &Decision) {
        let id = decision.auth_method.and_then(|method| self.decisions[method as usize][usize::from(decision.waited)]);
        if let Some(id) = id {
            // A lost count is no reason to fail a request.
            let _ = hostcalls::increment_metric(id, 1);
        }
    }
}
