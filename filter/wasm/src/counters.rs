//! The filter's metrics. proxy-wasm has no labels, so they stand in the name, for Envoy to extract.

use proxy_wasm::{hostcalls, types::MetricType};
use spokegate_policy::{audit::SignIn, engine::Verdict};

pub struct Counters {
    /// For each way to sign in: without a wait for a review, and with one.
    decisions: [[Option<u32>; 2]; SignIn::ALL.len()],
}

impl Counters {
    pub fn define() -> Self {
        let define = |sign_in: SignIn, cache: &str| {
            let name = format!("authentications.method.{}.cache.{cache}.total", sign_in.as_str());
            hostcalls::define_metric(MetricType::Counter, &name).ok()
        };
        Self { decisions: SignIn::ALL.map(|sign_in| ["hit", "miss"].map(|cache| define(sign_in, cache))) }
    }

    pub fn count(&self, verdict: &Verdict) {
        let id = verdict.sign_in.and_then(|sign_in| self.decisions[sign_in as usize][usize::from(verdict.waited)]);
        if let Some(id) = id {
            // A lost count is no reason to fail a request.
            let _ = hostcalls::increment_metric(id, 1);
        }
    }
}
