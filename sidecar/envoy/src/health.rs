//! The health port: startup, liveness and readiness probes, and the metrics of the sidecar and Envoy.

use std::sync::Arc;

use prometheus_client::{encoding::text, metrics::gauge::Gauge, registry::Registry};
use spokegate_supervisor::{Readiness, liveness, register_metrics, spawn};
use tokio::{net::TcpListener, runtime::Handle};
use warp::{Filter, Reply, http::StatusCode, reply};

use crate::{admin::AdminClient, metrics, xds_writer::XdsWriter};

pub struct HealthServer {
    pub checks: Vec<Readiness>,
    pub xds: XdsWriter,
    pub admin: AdminClient,
    pub registry: Registry,
}

impl HealthServer {
    /// Call this once Envoy's bootstrap is written: the startup probe then lets Envoy's container start.
    pub fn serve(mut self, listener: TcpListener) {
        let (ready, tasks) = (Gauge::<i64>::default(), Gauge::<i64>::default());
        self.registry.register("ready", "Whether the pod is ready", ready.clone());
        self.registry.register("tasks", "Tasks that the sidecar runs", tasks.clone());
        register_metrics(&mut self.registry);
        self.checks.push(liveness());
        let health = Arc::new(self);
        let with_health = warp::any().map(move || health.clone());
        let startupz = warp::path!("startupz").map(|| "ok\n");
        let healthz = warp::path!("healthz").map(|| probe_response(liveness().borrow().clone().err()));
        let readyz = warp::path!("readyz")
            .and(with_health.clone())
            .then(|health: Arc<Self>| async move { probe_response(health.failed_checks().await) });
        let metrics = warp::path!("metrics").and(with_health).then(move |health: Arc<Self>| {
            let ready = ready.clone();
            tasks.set(Handle::current().metrics().num_alive_tasks() as i64);
            async move {
                ready.set(health.failed_checks().await.is_empty().into());
                health.metrics().await
            }
        });
        spawn(
            "health server",
            warp::serve(warp::get().and(startupz.or(healthz).or(readyz).or(metrics))).incoming(listener).run(),
        );
    }

    async fn failed_checks(&self) -> Vec<String> {
        let mut failures: Vec<String> = self.checks.iter().filter_map(|check| check.borrow().clone().err()).collect();
        failures.extend(self.xds.readiness().await.err().map(|error| format!("{error:#}")));
        failures
    }

    async fn metrics(&self) -> reply::Response {
        // The sidecar's own metrics are served even if Envoy is down.
        let mut body = metrics::scrape(&self.admin).await.unwrap_or_default();
        if text::encode(&mut body, &self.registry).is_err() {
            return StatusCode::INTERNAL_SERVER_ERROR.into_response();
        }
        reply::with_header(body, "content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")
            .into_response()
    }
}

fn probe_response(failures: impl IntoIterator<Item = String>) -> impl Reply {
    match failures.into_iter().map(|failure| failure + "\n").collect::<String>() {
        body if body.is_empty() => reply::with_status("ok\n".to_owned(), StatusCode::OK),
        body => reply::with_status(body, StatusCode::SERVICE_UNAVAILABLE),
    }
}
