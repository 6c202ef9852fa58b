//! Serves a pod's probes and metrics.

use std::{collections::VecDeque, time::Duration};

use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use prometheus_client::{encoding::text, registry::Registry};
use tokio::{
    net::TcpListener,
    runtime,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use warp::{Reply, filters::BoxedFilter, http::StatusCode, reply};

use crate::task::{spawn_isolated, supervise};

/// The port needs no credential, so it must not be able to take the sidecar's descriptors.
const MAX_CONNECTIONS: usize = 128;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// It has a thread and a runtime of its own, so that it can name a task that blocks the sidecar's.
pub fn serve(listener: TcpListener, routes: BoxedFilter<(reply::Response,)>) -> anyhow::Result<()> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = listener.into_std()?;
    let listener = {
        let _context = runtime.enter();
        TcpListener::from_std(listener)?
    };
    let serve = move || runtime.block_on(supervise("health server", accept(listener, routes)));
    std::thread::Builder::new().name("health".into()).spawn(serve)?;
    Ok(())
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

pub fn probe_response(failures: impl IntoIterator<Item = String>) -> reply::Response {
    match failures.into_iter().map(|failure| failure + "\n").collect::<String>() {
        body if body.is_empty() => "ok\n".into_response(),
        body => reply::with_status(body, StatusCode::SERVICE_UNAVAILABLE).into_response(),
    }
}

/// Appends the registry's metrics to those in `body`.
pub fn metrics_response(mut body: String, registry: &Registry) -> reply::Response {
    if text::encode(&mut body, registry).is_err() {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    }
    reply::with_header(body, "content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")
        .into_response()
}
