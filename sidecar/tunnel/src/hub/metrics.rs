//! The hub's transport metrics. No label names a cluster, so their number does not grow with the fleet.

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

type Counters<const N: usize> = Family<[(&'static str, &'static str); N], Counter>;

pub(super) struct Metrics {
    pub tunnels: Gauge,
    pub clusters: Gauge,
    pub peers: Gauge,
    pub handshakes: Counters<1>,
    pub dials: Counters<2>,
    pub dial_seconds: Histogram,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            tunnels: Gauge::default(),
            clusters: Gauge::default(),
            peers: Gauge::default(),
            handshakes: Family::default(),
            dials: Family::default(),
            // From one rack (0.25 ms) to the dial's deadline (4 s).
            dial_seconds: Histogram::new(exponential_buckets(0.00025, 4.0, 8)),
        };
        registry.register("tunnels", "Tunnels that end on this replica", metrics.tunnels.clone());
        registry.register("tunnel_clusters", "Clusters with a tunnel to any replica", metrics.clusters.clone());
        registry.register("tunnel_peers", "Other replicas that this one can forward to", metrics.peers.clone());
        registry.register("tunnel_handshakes", "Connections to the tunnel port", metrics.handshakes.clone());
        registry.register("tunnel_dials", "Connections started to clusters", metrics.dials.clone());
        registry.register("tunnel_dial_seconds", "Time to connect to a cluster", metrics.dial_seconds.clone());
        metrics
    }
}
