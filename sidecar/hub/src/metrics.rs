//! The hub's metrics for Spokes, certificates and leader election.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use spokegate_control::expiry_metric::ExpiryMetric;
use spokegate_types::names::ClusterName;

use crate::fleet::{
    entry::SpokeEntry,
    summary::{self, STATES, Summary, UNREADY},
};

type Label = [(&'static str, &'static str); 1];

#[derive(Clone, Default)]
pub struct Metrics {
    pub expiry: ExpiryMetric,
    pub leader: Gauge,
    pub ca_unusable: Gauge,
    pub rotating: Gauge,
    pub failing_watches: Gauge,
    pub errors: Counter,
    pub control_sessions: Counter,
    spokes: Family<Label, Gauge>,
    /// Has no series for a ready Spoke, so that a healthy fleet of any size costs none.
    unready: Family<[(&'static str, String); 1], Gauge>,
    issued: Family<Label, Counter>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let it = Self { expiry: ExpiryMetric::register(registry), ..Self::default() };
        registry.register("leader", "1 on the replica that writes CA state and Spoke status", it.leader.clone());
        let help = "1 while the fleet CA's Secret is missing or damaged";
        registry.register("fleet_ca_unusable", help, it.ca_unusable.clone());
        registry.register("fleet_ca_rotating", "1 while the fleet CA rotates", it.rotating.clone());
        registry.register("spoke_reconcile_errors", "Writes for Spokes or the fleet CA that failed", it.errors.clone());
        registry.register("control_sessions", "Control connections that the hub started", it.control_sessions.clone());
        let help = "Watches of the API server that fail, or wait for a list";
        registry.register("watches_failing", help, it.failing_watches.clone());
        registry.register("spokes", "Spokes, by state", it.spokes.clone());
        let help = "1 for each Spoke that has joined, is not suspended, and is not ready";
        registry.register("spoke_unready", help, it.unready.clone());
        registry.register("fleet_certificates_issued", "Certificates that this replica signed", it.issued.clone());
        it
    }

    pub fn record_issued(&self, certificate: &'static str) {
        self.issued.get_or_create(&[("certificate", certificate)]).inc();
    }

    /// `entry` is `None` for a Spoke that is gone.
    pub fn record_spoke(&self, name: &ClusterName, entry: Option<&SpokeEntry>) {
        let label = [("spoke", name.to_string())];
        if entry.is_some_and(|entry| summary::state(entry) == UNREADY) {
            self.unready.get_or_create(&label).set(1);
        } else {
            self.unready.remove(&label);
        }
    }

    pub fn record_fleet(&self, summary: &Summary) {
        for state in STATES {
            let count = summary.states.get(state).copied().unwrap_or_default();
            self.spokes.get_or_create(&[("state", state)]).set(count as i64);
        }
        self.expiry.set("agent", summary.expiries.keys().next().copied());
    }
}
