//! The health port: the liveness probe, and metrics. There is no readiness, since ordinary requests need no fleet API.

use std::sync::Arc;

use prometheus_client::registry::Registry;
use spokegate_supervisor::{
    health_port::{self, metrics_response, probe_response},
    liveness, register_metrics,
};
use tokio::net::TcpListener;
use warp::Filter;

pub fn serve(listener: TcpListener, mut registry: Registry) -> anyhow::Result<()> {
    register_metrics(&mut registry);
    let registry = Arc::new(registry);
    let healthz = warp::path!("healthz").map(|| probe_response(liveness().borrow().clone().err()));
    let metrics = warp::path!("metrics").map(move || metrics_response(String::new(), &registry));
    health_port::serve(listener, warp::get().and(healthz.or(metrics).unify()).boxed())
}
