//! Reconciles the serving certificate from the configured source, and publishes its CAs.

use std::{sync::Arc, time::SystemTime};

use k8s_openapi::api::core::v1::{ConfigMap, Service};
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use spokegate_api::CA_CONFIG_MAP;
use spokegate_api::{key_value::data_of, settings::HubSettings};
use spokegate_envoy::CertificateVerdict;
use spokegate_k8s::{Event, EventRecorder, ManagedObject, PodContext, Reflector, SyncState};
use spokegate_pki::{bundle::Bundle, credentials::TlsKeyPair};
use spokegate_storage::serving_ca::SERVING_CA_SECRET;
use spokegate_supervisor::{Readiness, changed, publish, sleep_until_earliest, spawn};
use time::OffsetDateTime;
use tokio::sync::watch;

use super::{
    existing_secret::ExistingSecret,
    names::{NameError, Names},
    reconciled::Reconciled,
    self_issued::SelfIssued,
};

/// The key in the CA ConfigMap that names the source Secret of `ca.crt`.
const SOURCE_KEY: &str = "secret";

pub struct Outputs {
    pub serving: watch::Receiver<Option<Arc<TlsKeyPair>>>,
    /// The self-issued serving CAs, as PEM.
    pub own_cas: watch::Receiver<Option<Arc<String>>>,
    /// The CAs that callers should trust, as PEM.
    pub published_cas: watch::Receiver<Option<Arc<String>>>,
    pub readiness: Readiness,
}

enum Source {
    SelfIssued(Box<SelfIssued>),
    ExistingSecret(Box<ExistingSecret>),
}

pub fn start(
    pod: &PodContext,
    settings: &HubSettings,
    verdicts: watch::Receiver<Option<CertificateVerdict>>,
    registry: &mut Registry,
) -> Result<Outputs, NameError> {
    let user_server = &settings.user_server;
    let names = Names::new(user_server, &pod.namespace)?;
    let (source, secret) = match user_server.existing_secret.as_deref().filter(|name| !name.is_empty()) {
        Some(name) => (Source::ExistingSecret(Box::new(ExistingSecret::new(pod, name, verdicts))), name),
        None => (Source::SelfIssued(Box::new(SelfIssued::new(pod, settings))), SERVING_CA_SECRET),
    };
    let reconciler = ServingCertificateReconciler {
        names,
        source,
        secret: secret.into(),
        service: pod.reflect(&user_server.service_name),
        config_map: ManagedObject::new(pod, CA_CONFIG_MAP),
        recorder: EventRecorder::new(pod),
        expiry: Family::default(),
        problems: Gauge::default(),
        serving: watch::Sender::new(None),
        own_cas: watch::Sender::new(None),
        published_cas: watch::Sender::new(None),
        readiness: watch::Sender::new(Err(WAITING.into())),
    };
    let registry = registry.sub_registry_with_prefix("serving_certificate");
    let help = "When the serving certificate, and the last of its CAs, expire";
    registry.register("expiry_timestamp_seconds", help, reconciler.expiry.clone());
    let help = "Problems with the serving certificate; each has an Event";
    registry.register("problems", help, reconciler.problems.clone());
    let outputs = Outputs {
        serving: reconciler.serving.subscribe(),
        own_cas: reconciler.own_cas.subscribe(),
        published_cas: reconciler.published_cas.subscribe(),
        readiness: reconciler.readiness.subscribe(),
    };
    spawn("serving certificate reconciler", reconciler.run());
    Ok(outputs)
}

const WAITING: &str = "no serving certificate yet: waiting for the API server";

struct ServingCertificateReconciler {
    names: Names,
    source: Source,
    secret: String,
    service: Reflector<Service>,
    config_map: ManagedObject<ConfigMap>,
    recorder: EventRecorder,
    expiry: Family<[(&'static str, &'static str); 1], Gauge>,
    problems: Gauge,
    serving: watch::Sender<Option<Arc<TlsKeyPair>>>,
    own_cas: watch::Sender<Option<Arc<String>>>,
    published_cas: watch::Sender<Option<Arc<String>>>,
    readiness: watch::Sender<Result<(), String>>,
}

impl ServingCertificateReconciler {
    async fn run(mut self) {
        loop {
            let now = SystemTime::now();
            let mut reconciled = self.reconcile(now).await;
            reconciled.events.extend(self.config_map.failure_event());
            reconciled.requeue_at.push(self.config_map.retry_at());
            self.publish_outputs(&reconciled);
            let source = async {
                match &mut self.source {
                    Source::SelfIssued(self_issued) => self_issued.changed().await,
                    Source::ExistingSecret(existing) => existing.changed().await,
                }
            };
            tokio::select! {
                () = source => {}
                () = self.config_map.changed() => {}
                () = changed(&mut self.service) => {}
                () = sleep_until_earliest(now, reconciled.requeue_at) => {}
            }
        }
    }

    async fn reconcile(&mut self, now: SystemTime) -> Reconciled {
        let service = self.service.borrow_and_update().single();
        // A leaf issued before the Service is known would lack its load balancer's address.
        let (service, published) = match (service, self.config_map.observe()) {
            (SyncState::Synced(service), SyncState::Synced(published)) => (service, published.unwrap_or_default()),
            (SyncState::Failed(reason), _) | (_, SyncState::Failed(reason)) => {
                return Reconciled { events: vec![Event::warning("ReadFailed", reason)], ..Reconciled::default() };
            }
            _ => return Reconciled::default(),
        };
        let reconciled = match &mut self.source {
            Source::ExistingSecret(existing) => existing.reconcile(now).await,
            Source::SelfIssued(self_issued) => {
                let is_ca_published = published.get(SOURCE_KEY).is_some_and(|name| name == self.secret.as_bytes());
                self_issued.reconcile(self.names.all(service.as_deref()), is_ca_published, now).await
            }
        };
        if let Some(cas) = &reconciled.cas {
            let mut pairs = vec![("url", self.names.url(service.as_deref())), (SOURCE_KEY, self.secret.clone())];
            pairs.extend(self.names.domain.clone().map(|domain| ("domain", domain)));
            pairs.extend((!cas.is_empty()).then(|| ("ca.crt", cas.to_pem())));
            self.config_map.write_if_changed(data_of(pairs)).await;
        }
        reconciled
    }

    fn publish_outputs(&mut self, reconciled: &Reconciled) {
        self.problems.set(self.recorder.set_active(reconciled.events.iter().cloned()));
        let Some(pair) = &reconciled.pair else {
            let reason = reconciled.events.first().map(|event| format!("no serving certificate: {}", event.message));
            publish(&self.readiness, Err(reason.unwrap_or(WAITING.into())));
            return;
        };
        // Only self-issued CAs are excluded from client trust: a user's CA may sign client certificates too.
        let own_cas = reconciled.cas.as_ref().filter(|_| matches!(self.source, Source::SelfIssued(_)));
        if own_cas.is_some() || self.own_cas.borrow().is_none() {
            publish(&self.own_cas, Some(Arc::new(own_cas.map(Bundle::to_pem).unwrap_or_default())));
        }
        if let Some(cas) = &reconciled.cas {
            publish(&self.published_cas, (!cas.is_empty()).then(|| Arc::new(cas.to_pem())));
        }
        publish(&self.serving, Some(pair.pem.clone()));
        publish(&self.readiness, Ok(()));

        let leaf = Some(OffsetDateTime::from(pair.leaf.not_after));
        let ca = reconciled.cas.iter().flat_map(Bundle::iter).map(|ca| ca.not_after()).max();
        for (certificate, expiry) in [("leaf", leaf), ("ca", ca)] {
            if let Some(expiry) = expiry {
                self.expiry.get_or_create(&[("certificate", certificate)]).set(expiry.unix_timestamp());
            }
        }
    }
}
