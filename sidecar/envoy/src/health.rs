//! The health port: startup, liveness and readiness probes, and the metrics of the sidecar and Envoy.

use std::sync::Arc;

use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use spokegate_supervisor::{
    Readiness,
    health_port::{self, metrics_response, probe_response},
    liveness, register_metrics, spawn,
};
use tokio::{net::TcpListener, runtime::Handle};
use warp::{Filter, filters::BoxedFilter, reply};

use crate::{admin::AdminClient, metrics, state_watch, xds::XdsWriter};

pub struct HealthServer {
    pub checks: Vec<Readiness>,
    pub xds: XdsWriter,
    pub admin: AdminClient,
    pub registry: Registry,
}

impl HealthServer {
    /// Call this once the sidecar listens on all its sockets.
    pub fn serve(self, listener: TcpListener) -> anyhow::Result<()> {
        spawn("state directory watch", state_watch::watch(self.xds.state().clone(), self.xds.clone()));
        health_port::serve(listener, self.routes())
    }

    fn routes(mut self) -> BoxedFilter<(reply::Response,)> {
        let (ready, tasks, sidecar) = (Gauge::<i64>::default(), Gauge::<i64>::default(), Handle::current());
        self.registry.register("ready", "Whether the pod is ready", ready.clone());
        self.registry.register("tasks", "Tasks that the sidecar runs", tasks.clone());
        register_metrics(&mut self.registry);
        let health = Arc::new(self);
        let with_health = warp::any().map(move || health.clone());
        let startupz = warp::path!("startupz")
            .and(with_health.clone())
            .map(|health: Arc<Self>| probe_response(health.xds.startup().err()));
        let healthz = warp::path!("healthz").map(|| probe_response(liveness().borrow().clone().err()));
        let readyz = warp::path!("readyz")
            .and(with_health.clone())
            .then(|health: Arc<Self>| async move { probe_response(health.failed_checks().await) });
        let metrics = warp::path!("metrics").and(with_health).then(move |health: Arc<Self>| {
            let ready = ready.clone();
            tasks.set(sidecar.metrics().num_alive_tasks() as i64);
            async move {
                ready.set(health.failed_checks().await.is_empty().into());
                health.metrics().await
            }
        });
        warp::get().and(startupz.or(healthz).unify().or(readyz).unify().or(metrics).unify()).boxed()
    }

    async fn failed_checks(&self) -> Vec<String> {
        // A task that hangs may hold the xDS writer's lock.
        if let Err(failure) = liveness().borrow().clone() {
            return vec![failure];
        }
        let mut failures: Vec<String> = self.checks.iter().filter_map(|check| check.borrow().clone().err()).collect();
        let envoy = self.xds.readiness().await.err().map(|error| format!("{error:#}"));
        failures.extend(envoy.filter(|failure| !failures.iter().any(|known| known.contains(failure))));
        failures
    }

    async fn metrics(&self) -> reply::Response {
        // The sidecar's own metrics are served even if Envoy is down.
        metrics_response(metrics::scrape(&self.admin).await.unwrap_or_default(), &self.registry)
    }
}
