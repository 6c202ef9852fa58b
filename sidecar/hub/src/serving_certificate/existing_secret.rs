//! An externally managed TLS Secret, such as cert-manager's. While it is invalid, its last good content is served.

use std::time::SystemTime;

use k8s_openapi::api::core::v1::Secret;
use spokegate_api::key_value::{DataMap, KeyValueObject, data_of};
use spokegate_envoy::CertificateVerdict;
use spokegate_k8s::{Event, ManagedObject, PodContext, Reflector, SyncState};
use spokegate_pki::bundle::Bundle;
use spokegate_supervisor::{changed, latest};
use tokio::sync::watch;

use super::{
    key_pair::{KeyPairError, ValidatedKeyPair, tls_data},
    reconciled::Reconciled,
};

/// A copy of what Envoy last accepted, for a replica that starts while the user's Secret is invalid.
const LAST_GOOD_SECRET: &str = "spokegate-last-good-serving-cert";
const LAST_GOOD_VERSION: &str = "1";

#[derive(Clone)]
pub(super) struct Content {
    pub pair: ValidatedKeyPair,
    cas: Bundle,
}

impl Content {
    fn read(data: &DataMap, now: SystemTime) -> Result<Self, KeyPairError> {
        // A public CA's certificate comes with no ca.crt, and callers need none.
        let cas = data.get("ca.crt").and_then(|text| Bundle::read(text, now.into()).ok());
        Ok(Self { pair: ValidatedKeyPair::from_data(data, now)?, cas: cas.map(|it| it.bundle).unwrap_or_default() })
    }

    /// `None` for the copy of another Secret than `source`.
    pub fn from_copy(data: &DataMap, source: &str, now: SystemTime) -> Option<Self> {
        let has = |key, value: &str| data.get(key).is_some_and(|stored| stored == value.as_bytes());
        Self::read(data, now).ok().filter(|_| has("version", LAST_GOOD_VERSION) && has("source", source))
    }

    pub fn to_copy(&self, source: &str) -> DataMap {
        let others = [("version", LAST_GOOD_VERSION.into()), ("source", source.into()), ("ca.crt", self.cas.to_pem())];
        tls_data(&self.pair.pem).into_iter().chain(data_of(others)).collect()
    }
}

pub struct ExistingSecret {
    name: String,
    secret: Reflector<Secret>,
    copy: ManagedObject<Secret>,
    verdicts: watch::Receiver<Option<CertificateVerdict>>,
    served: Option<Content>,
    accepted: Option<Content>,
    rejected_chain: Option<String>,
}

impl ExistingSecret {
    pub fn new(pod: &PodContext, name: &str, verdicts: watch::Receiver<Option<CertificateVerdict>>) -> Self {
        let (secret, copy) = (pod.reflect(name), ManagedObject::new(pod, LAST_GOOD_SECRET));
        Self { name: name.into(), secret, copy, verdicts, served: None, accepted: None, rejected_chain: None }
    }

    pub async fn reconcile(&mut self, now: SystemTime) -> Reconciled {
        self.apply_verdict();
        let copy = self.copy.observe();
        let problem = self.read_secret(now);
        if problem.is_some() && self.served.is_none() {
            let copy = copy.synced().and_then(|data| Content::from_copy(data.as_ref()?, &self.name, now));
            self.served = self.accepted.clone().or(copy).filter(|content| !self.is_rejected(content));
        }
        // While the Secret is invalid, replicas may serve different certificates, and must not take turns writing them.
        if let Some(served) = self.served.as_ref().filter(|_| problem.is_none())
            && self.accepted.as_ref().is_some_and(|accepted| accepted.pair == served.pair)
        {
            self.copy.write_if_changed(served.to_copy(&self.name)).await;
        }
        let event = problem.map(|problem| {
            Event::warning("ServingSecretInvalid", format!("Secret {} {problem}", self.name))
                .regarding("Secret", &self.name)
        });
        let (pair, cas) = self.served.clone().map(|content| (content.pair, content.cas)).unzip();
        let requeue_at = vec![pair.as_ref().map(|pair| pair.leaf.not_after), self.copy.retry_at()];
        Reconciled { pair, cas, events: event.into_iter().chain(self.copy.failure_event()).collect(), requeue_at }
    }

    fn apply_verdict(&mut self) {
        let is_served = |chain: &String| self.served.as_ref().is_some_and(|it| it.pair.pem.chain_pem == *chain);
        match latest(&mut self.verdicts) {
            Some(CertificateVerdict::Accepted { chain_pem }) if is_served(&chain_pem) => {
                self.accepted = self.served.clone();
            }
            Some(CertificateVerdict::Rejected { chain_pem }) if is_served(&chain_pem) => {
                (self.served, self.rejected_chain) = (None, Some(chain_pem));
            }
            _ => {}
        }
    }

    fn is_rejected(&self, content: &Content) -> bool {
        self.rejected_chain.as_ref() == Some(&content.pair.pem.chain_pem)
    }

    /// Serves its content, or returns why not.
    fn read_secret(&mut self, now: SystemTime) -> Option<String> {
        let secret = self.secret.borrow_and_update().single();
        match secret {
            SyncState::Pending => None,
            SyncState::Failed(reason) => Some(format!("cannot be read: {reason}")),
            SyncState::Synced(None) => Some("does not exist; create it, with tls.crt and tls.key".into()),
            SyncState::Synced(Some(secret)) => {
                let content = Content::read(&secret.data(), now).and_then(|content| {
                    if self.is_rejected(&content) { Err(KeyPairError::Rejected) } else { Ok(content) }
                });
                content.map(|content| self.served = Some(content)).err().map(|error| format!("is not served: {error}"))
            }
        }
    }

    pub async fn changed(&mut self) {
        tokio::select! {
            () = changed(&mut self.secret) => {}
            () = changed(&mut self.verdicts) => {}
            () = self.copy.changed() => {}
        }
    }
}
