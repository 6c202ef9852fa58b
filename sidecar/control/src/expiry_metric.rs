//! The gauge of the fleet certificates' expiry times.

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
        let help = "When a fleet certificate expires; the earliest, if there are several";
        registry.register("fleet_certificate_expiry_timestamp_seconds", help, expiry.0.clone());
        expiry
    }

    pub fn set(&self, certificate: &'static str, not_after: Option<SystemTime>) {
        let labels = [("certificate", certificate)];
        match not_after {
            Some(not_after) => _ = self.0.get_or_create(&labels).set(unix_seconds(not_after)),
            None => _ = self.0.remove(&labels),
        }
    }
}
