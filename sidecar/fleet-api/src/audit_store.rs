//! Uploads this replica's spool to the audit store, and deletes from the store what `audit.retention` allows.

use std::{
    path::Path,
    sync::{Arc, atomic::AtomicU64},
    time::{Duration, SystemTime},
};

use anyhow::Context;
use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};
use spokegate_api::settings::{Audit, WhenFull};
use spokegate_audit::{
    Outbox, Store, UploadError, retention,
    spool::{Counters, SpoolDir, Uploader},
};
use spokegate_supervisor::{Backoff, idle, sleep, spawn};
use tokio::time::timeout;

const MIN_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(4);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const RETENTION_INTERVAL: Duration = Duration::from_hours(1);
/// The chart adds this to the pod's termination grace period.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
const FLUSH_ATTEMPTS: usize = 3;

pub struct AuditStore {
    pub store: Store,
    pub outbox: Outbox,
    uploader: Arc<Uploader>,
}

#[derive(Default)]
struct Metrics {
    records: Counters,
    upload_failures: Counter,
    outbox_used: Gauge<f64, AtomicU64>,
}

impl Metrics {
    fn register(registry: &mut Registry) -> Self {
        let (metrics, registry) = (Self::default(), registry.sub_registry_with_prefix("fleet_api"));
        let Counters { stored, damaged, dropped } = metrics.records.clone();
        registry.register("audit_records_stored", "Audit records that this replica has uploaded", stored);
        registry.register("audit_records_damaged", "Lines of the spool that a crash or a full disk has torn", damaged);
        registry.register("audit_records_dropped", "Audit records that were dropped from a full spool", dropped);
        let help = "Attempts to upload to the audit store that have failed, and will be repeated";
        registry.register("audit_upload_failures", help, metrics.upload_failures.clone());
        let help = "How much of their bound the recordings in the spool take. At 1, no more is recorded";
        registry.register("recording_spool_used_ratio", help, metrics.outbox_used.clone());
        metrics
    }
}

/// `None` without `audit.store`. The store need not be reachable.
pub fn start(settings: &Audit, spool_dir: &Path, registry: &mut Registry) -> anyhow::Result<Option<AuditStore>> {
    let Metrics { records, upload_failures, outbox_used } = Metrics::register(registry);
    let Some(store) = Store::open(settings)? else { return Ok(None) };
    let (spool, bound) = (settings.spool, settings.spool.bound_bytes());
    let open = |dir: SpoolDir| Ok((Uploader::open(&dir, store.clone(), records)?, Outbox::open(dir.outbox(), bound)?));
    let opened = SpoolDir::at(spool_dir).and_then(open);
    let (uploader, outbox) = opened.with_context(|| format!("cannot use the audit spool {}", spool_dir.display()))?;
    let uploader = Arc::new(uploader);

    spawn("record upload", upload_records(uploader.clone(), spool.upload_interval, upload_failures.clone()));
    spawn("recording upload", upload_outbox(outbox.clone(), store.clone(), upload_failures));
    spawn("recording spool gauge", measure(outbox.clone(), outbox_used));
    if spool.when_full == WhenFull::Drop {
        spawn("spool bound", drop_beyond(uploader.clone(), bound));
    }
    if let Some(retention) = settings.retention {
        spawn("retention", delete_old(store.clone(), retention));
    }
    Ok(Some(AuditStore { store, outbox, uploader }))
}

impl AuditStore {
    /// At the pod's end, once Envoy has written its last records.
    pub async fn flush(&self) {
        let attempts = async {
            for _ in 0..FLUSH_ATTEMPTS {
                match tokio::join!(self.uploader.upload(), self.outbox.upload(&self.store)) {
                    (Ok(()), Ok(())) => return true,
                    (Err(error), _) | (_, Err(error)) => tracing::warn!("{error}"),
                }
                tokio::time::sleep(MIN_RETRY_DELAY).await;
            }
            false
        };
        if timeout(FLUSH_TIMEOUT, attempts).await != Ok(true) {
            tracing::error!("the audit spool is not empty; the next pod on this volume uploads the rest");
        }
    }
}

async fn upload_records(uploader: Arc<Uploader>, interval: Duration, failures: Counter) {
    loop {
        until_uploaded(|| uploader.upload(), &failures).await;
        sleep(interval).await;
    }
}

async fn upload_outbox(outbox: Outbox, store: Store, failures: Counter) {
    loop {
        until_uploaded(|| outbox.upload(&store), &failures).await;
        idle(outbox.added()).await;
    }
}

async fn until_uploaded<F: Future<Output = Result<(), UploadError>>>(upload: impl Fn() -> F, failures: &Counter) {
    let (mut backoff, mut attempts) = (Backoff::new(MIN_RETRY_DELAY, MAX_RETRY_DELAY), 0u64);
    while let Err(error) = idle(upload()).await {
        failures.inc();
        // About once a minute.
        if attempts.is_multiple_of(10) {
            tracing::warn!(error = ?error.to_string(), "cannot upload; the spool keeps what it has");
        }
        attempts += 1;
        backoff.wait().await;
    }
    if attempts > 0 {
        tracing::info!("the audit store takes uploads again");
    }
}

async fn measure(outbox: Outbox, used: Gauge<f64, AtomicU64>) {
    loop {
        used.set(outbox.used_ratio());
        sleep(CHECK_INTERVAL).await;
    }
}

async fn drop_beyond(uploader: Arc<Uploader>, bound: u64) {
    loop {
        if let Err(error) = idle(uploader.drop_beyond(bound)).await {
            tracing::warn!(%error, "cannot keep the audit spool within its bound");
        }
        sleep(CHECK_INTERVAL).await;
    }
}

async fn delete_old(store: Store, retention: Duration) {
    loop {
        let cutoff = SystemTime::now().checked_sub(retention).unwrap_or(SystemTime::UNIX_EPOCH);
        match idle(retention::delete_before(&store, cutoff)).await {
            Ok(0) => {}
            Ok(objects) => tracing::info!(objects, "deleted what is older than audit.retention"),
            Err(error) => {
                tracing::warn!(error = ?error.to_string(), "cannot delete what is older than audit.retention")
            }
        }
        sleep(RETENTION_INTERVAL).await;
    }
}
