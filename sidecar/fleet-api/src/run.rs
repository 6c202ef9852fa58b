//! The entry point of the fleet API's container. It talks to nothing but its pod's Envoy and the audit store.

use std::{fs::DirBuilder, future::pending, net::SocketAddr, os::unix::fs::DirBuilderExt, path::PathBuf, sync::Arc};

use anyhow::Context;
use prometheus_client::registry::Registry;
use spokegate_api::{
    FleetDir,
    settings::{self, HubSettings},
};
use spokegate_audit::spool::SpoolDir;
use spokegate_supervisor::{listen::listen, shutdown};

use crate::{
    audit_api::AuditApi,
    audit_store,
    fan_out::FanOut,
    health,
    metrics::Metrics,
    query::Queries,
    recorder::{Recorder, RecorderMetrics},
    routes::Routes,
    server,
};

#[derive(clap::Args)]
pub struct Args {
    /// The configuration file that the chart renders
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// A directory shared with Envoy, for Unix sockets: the hub's --state-dir, followed by -fleet
    #[arg(long, value_name = "DIR")]
    socket_dir: PathBuf,
    /// The audit spool, if there is an audit store
    #[arg(long, env = "SPOKEGATE_SPOOL_DIR", value_name = "DIR", default_value = SpoolDir::DEFAULT)]
    spool_dir: PathBuf,
    /// Where to serve /healthz and /metrics [default: port 9091]
    #[arg(long, value_name = "ADDRESS")]
    health_address: Option<SocketAddr>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let settings: HubSettings = settings::load(&args.config)?;
    let dir = FleetDir::at(&args.socket_dir);
    let created = DirBuilder::new().recursive(true).mode(0o700).create(dir.path());
    created.with_context(|| format!("cannot use {}", dir.path().display()))?;
    let mut registry = Registry::with_prefix("spokegate");
    let metrics = Metrics::register(&mut registry);
    let audit = audit_store::start(&settings.audit, &args.spool_dir, &mut registry)?;
    let recorder_metrics = RecorderMetrics::register(&mut registry);
    let start_recorder = |outbox| Recorder::start(&dir, outbox, settings.recording.keystrokes, recorder_metrics);
    let recorder = audit.as_ref().map(|audit| audit.outbox.clone()).map(start_recorder).transpose()?;
    let routes = Routes {
        inner_socket: dir.inner_socket().into(),
        fan_out: FanOut::new(settings.fleet.streams_per_caller, metrics.open_cluster_requests.clone()),
        queries: Queries::new(),
        audit: AuditApi::new(audit.as_ref().map(|audit| audit.store.clone())),
        metrics,
    };
    server::serve(&dir.api_socket(), Arc::new(routes))?;
    health::serve(listen(args.health_address, 9091).await?, registry)?;
    // Envoy drains its callers, those of the fleet API too, and has exited before this container gets SIGTERM.
    shutdown::run_until_signal(pending()).await?;
    if let Some(recorder) = recorder {
        recorder.stop().await;
    }
    if let Some(audit) = audit {
        audit.flush().await;
    }
    Ok(())
}
