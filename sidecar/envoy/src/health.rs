//! The health port: startup, liveness and readiness probes, and the metrics of the sidecar and Envoy.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use prometheus_client::{encoding::text, metrics::gauge::Gauge, registry::Registry};
use spokegate_supervisor::{Readiness, liveness, register_metrics, spawn, spawn_isolated, supervise};
use tokio::{
    net::TcpListener,
    runtime::{self, Handle},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use warp::{Filter, Reply, filters::BoxedFilter, http::StatusCode, reply};

use crate::{admin::AdminClient, metrics, state_watch, xds::XdsWriter};

/// The port needs no credential, so it must not be able to take the sidecar's descriptors.
const MAX_CONNECTIONS: usize = 128;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub struct HealthServer {
    pub checks: Vec<Readiness>,
    pub xds: XdsWriter,
    pub admin: AdminClient,
    pub registry: Registry,
}

impl HealthServer {
    /// Call this once the sidecar listens on all its sockets. It has a thread and a runtime of its own, so that it can
    /// name a task that blocks the sidecar's.
    pub fn serve(self, listener: TcpListener) -> anyhow::Result<()> {
        spawn("state directory watch", state_watch::watch(self.xds.state().clone(), self.xds.clone()));
        let (routes, runtime) = (self.routes(), runtime::Builder::new_current_thread().enable_all().build()?);
        let listener = listener.into_std()?;
        let listener = {
            let _context = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let serve = move || runtime.block_on(supervise("health server", accept(listener, routes)));
        std::thread::Builder::new().name("health".into()).spawn(serve)?;
        Ok(())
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
        let mut body = metrics::scrape(&self.admin).await.unwrap_or_default();
        if text::encode(&mut body, &self.registry).is_err() {
            return StatusCode::INTERNAL_SERVER_ERROR.into_response();
        }
        reply::with_header(body, "content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")
            .into_response()
    }
}

async fn accept(listener: TcpListener, routes: BoxedFilter<(reply::Response,)>) {
    let mut connections = VecDeque::<AbortOnDropHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        // Evict the oldest, or idle connections could fail the probes.
        if connections.len() >= MAX_CONNECTIONS {
            connections.pop_front();
        }
        let service = TowerToHyperService::new(warp::service(routes.clone()));
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        connections.push_back(AbortOnDropHandle::new(spawn_isolated(timeout(CONNECTION_TIMEOUT, connection))));
    }
}

fn probe_response(failures: impl IntoIterator<Item = String>) -> reply::Response {
    match failures.into_iter().map(|failure| failure + "\n").collect::<String>() {
        body if body.is_empty() => "ok\n".into_response(),
        body => reply::with_status(body, StatusCode::SERVICE_UNAVAILABLE).into_response(),
    }
}
