//! The recorder's metrics.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

#[derive(Clone, Copy)]
pub enum Outcome {
    Complete,
    /// Under `bestEffort`, some or all of the session is not recorded.
    Missed,
    /// Under `required`, the session was refused or ended.
    Stopped,
}

#[derive(Default)]
pub struct Metrics {
    sessions: Family<[(&'static str, &'static str); 1], Counter>,
    pub open: Gauge,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let (metrics, registry) = (Self::default(), registry.sub_registry_with_prefix("fleet_api_recorder"));
        [Outcome::Complete, Outcome::Missed, Outcome::Stopped].into_iter().for_each(|it| drop(metrics.counter(it)));
        registry.register("sessions", "Sessions that the recorder has finished, by outcome", metrics.sessions.clone());
        registry.register("open_sessions", "Sessions that the recorder relays", metrics.open.clone());
        metrics
    }

    pub fn counter(&self, outcome: Outcome) -> Counter {
        let label = match outcome {
            Outcome::Complete => "complete",
            Outcome::Missed => "missed",
            Outcome::Stopped => "stopped",
        };
        self.sessions.get_or_create(&[("outcome", label)]).clone()
    }
}
