//! The metric that says when each certificate of the fleet ends.

use std::time::SystemTime;

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use spokegate_api::timestamp::unix_seconds;

#[derive(Clone, Default)]
pub struct ExpiryMetric(Family<[(&'static str, &'static str); 1], Gauge>);

impl ExpiryMetric {
    pub fn register(registry: &mut Registry) -> Self {
        let expiry = Self::default();
        let help = "When a certificate of the fleet ends; of several, the first";
        registry.register("fleet_certificate_expiry_timestamp_seconds", help, expiry.0.clone());
        expiry
    }

    pub fn set(&self, certificate: &'static str, end: Option<SystemTime>) {
        let labels = [("certificate", certificate)];
        match end {
            Some(end) => _ = self.0.get_or_create(&labels).set(unix_seconds(end)),
            None => _ = self.0.remove(&labels),
        }
    }
}
