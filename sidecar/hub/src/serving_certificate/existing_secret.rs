//! An externally managed TLS Secret, such as cert-manager's.

use std::time::SystemTime;

use k8s_openapi::api::core::v1::Secret;
use spokegate_api::key_value::KeyValueObject;
use spokegate_k8s::{Event, PodContext, Reflector, SyncState};
use spokegate_pki::bundle::Bundle;
use spokegate_supervisor::changed;

use super::{key_pair::ValidatedKeyPair, reconciled::Reconciled};

pub struct ExistingSecret {
    name: String,
    secret: Reflector<Secret>,
    last_valid: Option<(ValidatedKeyPair, Bundle)>,
}

impl ExistingSecret {
    pub fn new(pod: &PodContext, name: &str) -> Self {
        Self { name: name.into(), secret: pod.reflect(name), last_valid: None }
    }

    pub fn reconcile(&mut self, now: SystemTime) -> Reconciled {
        let problem = match self.secret.borrow_and_update().single() {
            SyncState::Pending => None,
            SyncState::Failed(reason) => Some(format!("cannot be read: {reason}")),
            SyncState::Synced(None) => Some("does not exist; create it, with tls.crt and tls.key".into()),
            SyncState::Synced(Some(secret)) => {
                let data = secret.data();
                // A public CA's certificate comes with no ca.crt, and callers need none.
                let cas = data.get("ca.crt").and_then(|text| Bundle::read(text, now.into()).ok());
                let cas = cas.map(|parsed| parsed.bundle).unwrap_or_default();
                let pair = ValidatedKeyPair::from_data(&data, now).map(|pair| self.last_valid = Some((pair, cas)));
                pair.err().map(|problem| format!("is not served: {problem}"))
            }
        };
        let event = problem.map(|problem| {
            Event::warning("ServingSecretInvalid", format!("Secret {} {problem}", self.name))
                .regarding("Secret", &self.name)
        });
        let (pair, cas) = self.last_valid.clone().unzip();
        let requeue_at = vec![pair.as_ref().map(|pair| pair.leaf.not_after)];
        Reconciled { pair, cas, events: event.into_iter().collect(), requeue_at }
    }

    pub async fn changed(&mut self) {
        changed(&mut self.secret).await;
    }
}
