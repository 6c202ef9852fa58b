//! The health port: liveness and readiness probes, and metrics.

use std::sync::Arc;

use prometheus_client::registry::Registry;
use spokegate_supervisor::{
    Readiness,
    health_port::{self, metrics_response, probe_response},
    liveness, register_metrics,
};
use tokio::net::TcpListener;
use warp::Filter;

pub fn serve(listener: TcpListener, checks: Vec<Readiness>, mut registry: Registry) -> anyhow::Result<()> {
    register_metrics(&mut registry);
    let registry = Arc::new(registry);
    let healthz = warp::path!("healthz").map(|| probe_response(liveness().borrow().clone().err()));
    let readyz = warp::path!("readyz").map(move || {
        let failures = checks.iter().filter_map(|check| check.borrow().clone().err());
        probe_response(liveness().borrow().clone().err().into_iter().chain(failures))
    });
    let metrics = warp::path!("metrics").map(move || metrics_response(String::new(), &registry));
    health_port::serve(listener, warp::get().and(healthz.or(readyz).unify().or(metrics).unify()).boxed())
}
