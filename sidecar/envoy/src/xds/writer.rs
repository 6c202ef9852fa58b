//! The xDS writer's I/O. File-based xDS has no ACK or NACK, so it polls the `version_text` statistics.

use std::{
    fs,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::TryFutureExt;
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use serde_json::Value;
use spokegate_k8s::{Event, EventRecorder, PodContext};
use spokegate_supervisor::{Readiness, changed, latest, publish, spawn};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    file::{Verdict, XdsFile},
    file_set::FileSet,
    version::Version,
};
use crate::{
    admin::AdminClient,
    resources::{CERTIFICATE, XdsFiles},
    state_dir::{StateDir, WriteError},
};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// If Envoy is slower than this, the readiness probe reports it.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(1);

/// What Envoy has made of a certificate for its listener.
#[derive(Clone, PartialEq)]
pub enum CertificateVerdict {
    Accepted { chain_pem: String },
    Rejected { chain_pem: String },
}

/// Writes xDS resources to the files that Envoy watches. A write that fails is reported, and tried again.
#[derive(Clone)]
pub struct XdsWriter(Arc<Shared>);

struct Shared {
    state: StateDir,
    admin: AdminClient,
    config: Mutex<Config>,
    /// Changes with each write that needs a verdict.
    writes: watch::Sender<()>,
    /// Whether there is no verdict to wait for, or no Envoy to give it.
    is_settled: watch::Sender<bool>,
    up_to_date: watch::Sender<Result<(), String>>,
    problems: watch::Sender<Problems>,
    certificate: watch::Sender<Option<CertificateVerdict>>,
}

#[derive(Default)]
struct Config {
    files: FileSet,
    bootstrap: Option<Vec<u8>>,
    is_bootstrap_written: bool,
}

#[derive(Clone, Default, PartialEq)]
struct Problems {
    rejected: Vec<String>,
    write_error: Option<String>,
}

impl XdsWriter {
    pub fn start(state: StateDir, admin: AdminClient) -> Self {
        let (config, writes, is_settled, problems, certificate) = Default::default();
        let up_to_date = watch::Sender::new(Ok(()));
        let writer =
            Self(Arc::new(Shared { state, admin, config, writes, is_settled, up_to_date, problems, certificate }));
        spawn("xDS poller", writer.clone().poll_verdicts());
        writer
    }

    /// Reports rejected and unwritable files with Events and a metric.
    pub fn report(&self, pod: &PodContext, registry: &mut Registry) {
        let (mut recorder, mut problems, gauge) =
            (EventRecorder::new(pod), self.0.problems.subscribe(), <Gauge>::default());
        registry.register("envoy_config_rejected", "xDS files whose latest version Envoy has rejected", gauge.clone());
        spawn("xDS Events", async move {
            loop {
                let Problems { rejected, write_error } = latest(&mut problems);
                gauge.set(rejected.len() as i64);
                let rejections = rejected.iter().map(|name| {
                    let message = format!(
                        "Envoy has rejected the latest {name}. It keeps its last good certificate, and leaves out each \
                         CA or key that it cannot load. The log of the container envoy has the reason."
                    );
                    Event::warning("EnvoyConfigRejected", message)
                });
                recorder
                    .set_active(rejections.chain(write_error.map(|error| Event::warning("StateWriteFailed", error))));
                changed(&mut problems).await;
            }
        });
    }

    /// Envoy starts from this, so call `write` first.
    pub fn write_bootstrap(&self, bootstrap: &Value) {
        self.update(|config| config.bootstrap = Some(format!("{bootstrap:#}").into()));
    }

    /// Writes the files whose resources have changed.
    pub fn write(&self, files: XdsFiles) {
        let versions = files.into_iter().map(|(name, resources)| {
            let version = resources.map(|resources| Version::from_json(&name, resources.0));
            (name, version)
        });
        let (versions, state) = (versions.collect(), &self.0.state);
        let read = |name: &str| Version::from_file(&fs::read(state.xds_file(name)).ok()?);
        self.update(|config| config.files.set_desired(versions, read));
    }

    pub(crate) fn state(&self) -> &StateDir {
        &self.0.state
    }

    /// Writes each file that is missing, or could not be written before.
    pub(crate) fn repair(&self) {
        self.update(|_| {});
    }

    /// Waits briefly for Envoy to accept all files, which applies backpressure to a burst of changes.
    pub async fn wait_until_accepted(&self) {
        let _ = timeout(ACCEPT_TIMEOUT, self.0.is_settled.subscribe().wait_for(|is_settled| *is_settled)).await;
    }

    /// `Err` while a change cannot be brought to Envoy, which may therefore trust what has been removed.
    pub fn up_to_date(&self) -> Readiness {
        self.0.up_to_date.subscribe()
    }

    pub fn certificate_verdict(&self) -> watch::Receiver<Option<CertificateVerdict>> {
        self.0.certificate.subscribe()
    }

    /// Why Envoy cannot start yet.
    pub(crate) fn startup(&self) -> Result<(), String> {
        if self.config().is_bootstrap_written {
            return Ok(());
        }
        Err(self.0.problems.borrow().write_error.clone().unwrap_or("Envoy's bootstrap is not written yet".into()))
    }

    /// Ready means that Envoy serves, with the newest version of each file or a fallback for it.
    pub async fn readiness(&self) -> anyhow::Result<()> {
        self.0.up_to_date.borrow().clone().map_err(anyhow::Error::msg)?;
        self.0.admin.get("/ready").await?;
        let (mut is_settled, deadline) = (self.0.is_settled.subscribe(), Instant::now() + ACCEPT_TIMEOUT);
        // In a burst of changes, the next file is written as soon as Envoy has accepted the last.
        loop {
            let (applied, awaits_verdict) = {
                let files = &self.config().files;
                (check_applied(files), files.0.iter().any(XdsFile::awaits_verdict))
            };
            if !awaits_verdict || timeout_at(deadline, is_settled.changed()).await.is_err() {
                return applied;
            }
        }
    }

    async fn poll_verdicts(self) {
        let (mut writes, mut interval) = (self.0.writes.subscribe(), MIN_POLL_INTERVAL);
        loop {
            writes.mark_unchanged();
            let polled = self.config().files.unconfirmed();
            if polled.is_empty() {
                changed(&mut writes).await;
                continue;
            }
            // Until it is ready, Envoy may not have read every file.
            let admin = &self.0.admin;
            let stats = admin.get("/ready").and_then(|_| admin.get("/stats?type=TextReadouts&filter=version_text$"));
            match stats.await {
                Ok(stats) => self.update(|config| config.files.observe(&polled, &stats)),
                Err(_) => _ = publish(&self.0.is_settled, true),
            }
            tokio::select! {
                () = changed(&mut writes) => interval = MIN_POLL_INTERVAL,
                () = sleep(interval) => interval = MAX_POLL_INTERVAL.min(interval * 2),
            }
        }
    }

    /// Applies `change`, writes what is due, and publishes the outcome.
    fn update(&self, change: impl FnOnce(&mut Config)) {
        let mut config = self.config();
        change(&mut config);
        self.publish_certificate_verdict(config.files.get(CERTIFICATE));
        let write_error = self.write_due(&mut config).err().map(|error| error.to_string());
        let files = &config.files;
        let failed = files.names(XdsFile::has_no_fallback).join(", ");
        let failed = (!failed.is_empty()).then(|| format!("Envoy has rejected the latest {failed}; see its log"));
        publish(&self.0.up_to_date, write_error.clone().or(failed).map_or(Ok(()), Err));
        publish(&self.0.is_settled, !files.0.iter().any(XdsFile::awaits_verdict));
        publish(&self.0.problems, Problems { rejected: files.names(|file| file.is_rejected), write_error });
    }

    /// Goes on after an error, since another file may remove trust.
    fn write_due(&self, config: &mut Config) -> Result<(), WriteError> {
        let (state, files, mut result) = (&self.0.state, &mut config.files, Ok(()));
        for index in 0..files.0.len() {
            let next = files.next_write(&files.0[index]);
            let file = &mut files.0[index];
            let path = state.xds_file(&file.name);
            if next.is_none() && path.exists() {
                continue;
            }
            // Envoy needs the file to exist, even with no resources.
            let contents = next.as_ref().or(file.on_disk.as_ref()).map_or("{}".into(), |it| it.to_file(&file.name));
            let written = state.write(&path, contents.as_bytes());
            if let (Ok(()), Some(version)) = (&written, next) {
                file.set_written(version);
                self.0.writes.send_replace(());
            }
            result = result.and(written);
        }
        let path = state.bootstrap();
        if let Some(bootstrap) = config.bootstrap.as_ref().filter(|_| !config.is_bootstrap_written || !path.exists()) {
            if fs::read(&path).ok().as_ref() != Some(bootstrap) {
                // Envoy would exit for a missing file.
                result.clone().and_then(|()| state.write(&path, bootstrap))?;
            }
            config.is_bootstrap_written = true;
        }
        result
    }

    fn publish_certificate_verdict(&self, file: Option<&XdsFile>) {
        let Some(file) = file.filter(|file| file.on_disk == file.desired && file.verdict != Verdict::Unknown) else {
            return;
        };
        let resources = file.desired.as_ref().map(Version::resources).unwrap_or_default();
        let chain = &resources[0]["tls_certificate"]["certificate_chain"]["inline_string"];
        let verdict = chain.as_str().map(String::from).map(|chain_pem| match file.verdict {
            Verdict::Accepted => CertificateVerdict::Accepted { chain_pem },
            _ => CertificateVerdict::Rejected { chain_pem },
        });
        publish(&self.0.certificate, verdict);
    }

    fn config(&self) -> MutexGuard<'_, Config> {
        self.0.config.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn check_applied(files: &FileSet) -> anyhow::Result<()> {
    let unknown = files.names(|file| file.desired.is_none()).join(", ");
    anyhow::ensure!(unknown.is_empty(), "the sidecar has no configuration yet for Envoy's {unknown}");
    let pending = files.names(|file| !file.is_applied()).join(", ");
    anyhow::ensure!(pending.is_empty(), "Envoy has not accepted the latest {pending}; see its log");
    Ok(())
}
