//! A gauge that counts live values.

use prometheus_client::metrics::gauge::Gauge;

/// Increments a gauge, and decrements it on drop.
pub struct GaugeGuard(Gauge);

impl GaugeGuard {
    pub fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}
