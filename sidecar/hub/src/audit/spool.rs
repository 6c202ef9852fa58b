//! Rotates Envoy's log in the spool, and has the filter refuse requests whose records would not fit.
//!
//! The sidecar does this, so that the bound also holds while the fleet API's container is down.

use std::{io, path::Path, pin::pin, sync::atomic::AtomicU64, time::Duration};

use anyhow::Context;
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use spokegate_api::settings::{HubSettings, WhenFull};
use spokegate_audit::spool::{EventQueue, Rotation, SpoolDir, Usage};
use spokegate_envoy::{StateDir, admin::AdminClient};
use spokegate_supervisor::{Readiness, idle, publish, sleep, spawn};
use spokegate_types::feed::SPOOL_REFUSAL;
use tokio::{sync::watch, task::spawn_blocking, time::timeout};

use super::observer;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Envoy keeps in memory what a volume that hangs does not take.
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);

/// The result says why requests must be refused. The pod stays ready, so that its callers get that reason.
pub fn start(
    HubSettings { audit: settings, namespace, .. }: &HubSettings,
    dir: &Path,
    state: &StateDir,
    admin: &AdminClient,
    client: &kube::Client,
    registry: &mut Registry,
) -> anyhow::Result<Readiness> {
    let (used, (refusal, readiness)) = (Gauge::<f64, AtomicU64>::default(), watch::channel(Ok(())));
    let help =
        "How much of their bound the audit records in the spool take. At 1, requests are refused or records dropped";
    registry.register("audit_spool_used_ratio", help, used.clone());
    if settings.store.is_none() {
        return Ok(readiness);
    }
    let open = || {
        let dir = SpoolDir::at(dir)?;
        io::Result::Ok((EventQueue::open(&dir)?, Rotation::open(dir, state.audit_log(), settings.spool.bound_bytes())?))
    };
    let (events, mut rotation) = open().with_context(|| format!("cannot use the audit spool {}", dir.display()))?;
    let monitor = Monitor { when_full: settings.spool.when_full, used, refusal };
    monitor.report(&rotation.check());
    spawn("audit spool", monitor.run(rotation, admin.clone()));
    spawn("hub events", observer::run(client.clone(), namespace.clone(), events));
    Ok(readiness)
}

struct Monitor {
    when_full: WhenFull,
    used: Gauge<f64, AtomicU64>,
    refusal: watch::Sender<Result<(), String>>,
}

impl Monitor {
    async fn run(self, mut rotation: Rotation, admin: AdminClient) {
        loop {
            sleep(CHECK_INTERVAL).await;
            let mut check = pin!(spawn_blocking(move || (rotation.check(), rotation)));
            let usage;
            (usage, rotation) = loop {
                match idle(timeout(CHECK_TIMEOUT, &mut check)).await {
                    Ok(checked) => break checked.expect("the check does not panic"),
                    Err(_) => self.report(&Err(io::ErrorKind::TimedOut.into())),
                }
            };
            self.report(&usage);
            // If Envoy is down, it opens the segment when it starts.
            if usage.is_ok_and(|usage| usage.needs_reopen) {
                let _ = admin.reopen_logs().await;
            }
        }
    }

    fn report(&self, usage: &io::Result<Usage>) {
        let ratio = usage.as_ref().map_or(1.0, |usage| usage.ratio);
        let was_full = self.used.set(ratio) >= 1.0;
        let problem = match usage {
            Err(error) => Err(format!("{SPOOL_REFUSAL} cannot be written: {error}")),
            Ok(_) if ratio >= 1.0 => {
                Err(format!("{SPOOL_REFUSAL} is full, as the audit store does not take its records"))
            }
            Ok(_) => Ok(()),
        };
        match (&problem, was_full) {
            (Err(reason), false) => tracing::error!("this hub replica cannot keep more audit records: {reason}"),
            (Ok(()), true) => tracing::info!("the audit spool has room again"),
            _ => {}
        }
        if self.when_full == WhenFull::Refuse {
            publish(&self.refusal, problem);
        }
    }
}
