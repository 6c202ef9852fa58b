//! Serves the certificate of whichever source is configured, and publishes its CAs.

use std::{sync::Arc, time::SystemTime};

use k8s_openapi::api::core::v1::{ConfigMap, Service};
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use spokegate_api::{key_value::data_of, settings::HubSettings};
use spokegate_k8s::{
    events::{Event, EventRecorder},
    managed_object::ManagedObject,
    pod_context::PodContext,
    reflector::{Reflector, SyncState},
};
use spokegate_pki::{bundle::Bundle, credentials::TlsKeyPair};
use spokegate_storage::serving_ca::SERVING_CA_SECRET;
use spokegate_supervisor::{
    channel::{changed, publish},
    clock::sleep_until_earliest,
};
use time::OffsetDateTime;
use tokio::sync::watch;

use super::{
    current::{CONFIG_MAP, Current},
    existing_secret::ExistingSecret,
    names::{NameError, Names},
    self_issued::Own,
};

/// The key of that ConfigMap that names the Secret behind `ca.crt`.
const ORIGIN_KEY: &str = "secret";

pub struct Outputs {
    pub serving: watch::Receiver<Option<Arc<TlsKeyPair>>>,
    /// The serving CAs that the sidecar made, as PEM.
    pub own_cas: watch::Receiver<Option<Arc<String>>>,
    pub readiness: watch::Receiver<Result<(), String>>,
}

enum Origin {
    Own(Box<Own>),
    ExistingSecret(Box<ExistingSecret>),
}

pub fn start(pod: &PodContext, settings: &HubSettings, registry: &mut Registry) -> Result<Outputs, NameError> {
    let user_server = &settings.user_server;
    let names = Names::new(user_server, &pod.namespace)?;
    let (origin, secret) = match user_server.existing_secret.as_deref().filter(|name| !name.is_empty()) {
        Some(name) => (Origin::ExistingSecret(Box::new(ExistingSecret::new(pod, name))), name),
        None => (Origin::Own(Box::new(Own::new(pod, settings))), SERVING_CA_SECRET),
    };
    let server = Server {
        names,
        origin,
        secret: secret.into(),
        service: pod.reflect(&user_server.service_name),
        config_map: ManagedObject::new(pod, CONFIG_MAP),
        recorder: EventRecorder::new(pod),
        expiry: Family::default(),
        problems: Gauge::default(),
        serving: watch::Sender::new(None),
        own_cas: watch::Sender::new(None),
        readiness: watch::Sender::new(Err(WAITING.into())),
    };
    let registry = registry.sub_registry_with_prefix("serving_certificate");
    let help = "When the serving certificate, and the last of its CAs, expire";
    registry.register("expiry_timestamp_seconds", help, server.expiry.clone());
    registry.register("problems", "Problems with the serving certificate; each has an Event", server.problems.clone());
    let outputs = Outputs {
        serving: server.serving.subscribe(),
        own_cas: server.own_cas.subscribe(),
        readiness: server.readiness.subscribe(),
    };
    tokio::spawn(server.run());
    Ok(outputs)
}

const WAITING: &str = "no serving certificate yet: waiting for the API server";

struct Server {
    names: Names,
    origin: Origin,
    secret: String,
    service: Reflector<Service>,
    config_map: ManagedObject<ConfigMap>,
    recorder: EventRecorder,
    expiry: Family<[(&'static str, &'static str); 1], Gauge>,
    problems: Gauge,
    serving: watch::Sender<Option<Arc<TlsKeyPair>>>,
    own_cas: watch::Sender<Option<Arc<String>>>,
    readiness: watch::Sender<Result<(), String>>,
}

impl Server {
    async fn run(mut self) {
        loop {
            let now = SystemTime::now();
            let mut current = self.step(now).await;
            current.events.extend(self.config_map.failure_event());
            current.wake.push(self.config_map.retry_at());
            self.show(&current);
            let origin = async {
                match &mut self.origin {
                    Origin::Own(own) => own.changed().await,
                    Origin::ExistingSecret(given) => given.changed().await,
                }
            };
            tokio::select! {
                () = origin => {}
                () = self.config_map.changed() => {}
                () = changed(&mut self.service) => {}
                () = sleep_until_earliest(now, current.wake) => {}
            }
        }
    }

    async fn step(&mut self, now: SystemTime) -> Current {
        let service = self.service.borrow_and_update().single();
        // A leaf issued before the Service is known would lack its load balancer's address.
        let (service, published) = match (service, self.config_map.observe()) {
            (SyncState::Synced(service), SyncState::Synced(published)) => (service, published.unwrap_or_default()),
            (SyncState::Failed(reason), _) | (_, SyncState::Failed(reason)) => {
                return Current { events: vec![Event::warning("ReadFailed", reason)], ..Current::default() };
            }
            _ => return Current::default(),
        };
        let current = match &mut self.origin {
            Origin::ExistingSecret(given) => given.step(now),
            Origin::Own(own) => {
                let is_relied_on = published.get(ORIGIN_KEY).is_some_and(|name| name == self.secret.as_bytes());
                own.step(self.names.all(service.as_deref()), is_relied_on, now).await
            }
        };
        if let Some(cas) = &current.cas {
            let mut pairs = vec![("url", self.names.url(service.as_deref())), (ORIGIN_KEY, self.secret.clone())];
            pairs.extend(self.names.domain.clone().map(|domain| ("domain", domain)));
            pairs.extend((!cas.is_empty()).then(|| ("ca.crt", cas.to_pem())));
            self.config_map.write_if_changed(data_of(pairs)).await;
        }
        current
    }

    fn show(&mut self, current: &Current) {
        self.problems.set(self.recorder.set_active(current.events.iter().cloned()));
        let Some(pair) = &current.pair else {
            let reason = current.events.first().map(|report| format!("no serving certificate: {}", report.message));
            publish(&self.readiness, Err(reason.unwrap_or(WAITING.into())));
            return;
        };
        // A given certificate's CA is its owner's to use, for callers too.
        let own_cas = current.cas.as_ref().filter(|_| matches!(self.origin, Origin::Own(_)));
        if own_cas.is_some() || self.own_cas.borrow().is_none() {
            publish(&self.own_cas, Some(Arc::new(own_cas.map(Bundle::to_pem).unwrap_or_default())));
        }
        publish(&self.serving, Some(pair.keyed.clone()));
        publish(&self.readiness, Ok(()));

        let leaf = Some(OffsetDateTime::from(pair.leaf.not_after));
        let ca = current.cas.iter().flat_map(Bundle::iter).map(|ca| ca.not_after()).max();
        for (certificate, expiry) in [("leaf", leaf), ("ca", ca)] {
            if let Some(expiry) = expiry {
                self.expiry.get_or_create(&[("certificate", certificate)]).set(expiry.unix_timestamp());
            }
        }
    }
}
