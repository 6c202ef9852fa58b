//! The fleet API's metrics.

use http::StatusCode;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

#[derive(Default)]
pub struct Metrics {
    requests: Family<[(&'static str, u16); 1], Counter>,
    pub open_requests: Gauge,
    pub open_cluster_requests: Gauge,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let (metrics, registry) = (Self::default(), registry.sub_registry_with_prefix("fleet_api"));
        for class in [2, 4, 5] {
            drop(metrics.requests.get_or_create(&[("code_class", class)]));
        }
        let help = "Requests that the fleet API answered, by the first digit of the status";
        registry.register("requests", help, metrics.requests.clone());
        registry.register("open_requests", "Requests to the fleet API that are open", metrics.open_requests.clone());
        let help = "Requests of the fleet API to clusters that are open";
        registry.register("open_cluster_requests", help, metrics.open_cluster_requests.clone());
        metrics
    }

    pub fn count(&self, status: StatusCode) {
        self.requests.get_or_create(&[("code_class", status.as_u16() / 100)]).inc();
    }
}
