//! A TLS Secret that someone else writes, such as cert-manager.

use std::time::SystemTime;

use k8s_openapi::api::core::v1::Secret;
use spokegate_api::key_value::KeyValueObject;
use spokegate_k8s::{
    events::Event,
    pod_context::PodContext,
    reflector::{Reflector, SyncState},
};
use spokegate_pki::bundle::Bundle;
use spokegate_supervisor::channel::changed;

use super::{current::Current, key_pair::Pair};

pub struct ExistingSecret {
    name: String,
    watched: Reflector<Secret>,
    last_good: Option<(Pair, Bundle)>,
}

impl ExistingSecret {
    pub fn new(pod: &PodContext, name: &str) -> Self {
        Self { name: name.into(), watched: pod.reflect(name), last_good: None }
    }

    pub fn step(&mut self, now: SystemTime) -> Current {
        let problem = match self.watched.borrow_and_update().single() {
            SyncState::Pending => None,
            SyncState::Failed(reason) => Some(format!("cannot be read: {reason}")),
            SyncState::Synced(None) => Some("does not exist; create it, with tls.crt and tls.key".into()),
            SyncState::Synced(Some(secret)) => {
                let data = secret.data();
                // A public CA's certificate comes with no ca.crt, and callers need none.
                let cas = data.get("ca.crt").and_then(|text| Bundle::read(text, now.into()).ok());
                let cas = cas.map(|parsed| parsed.bundle).unwrap_or_default();
                let pair = Pair::from_data(&data, now).map(|pair| self.last_good = Some((pair, cas)));
                pair.err().map(|problem| format!("is not served: {problem}"))
            }
        };
        let report = problem.map(|problem| {
            Event::warning("ServingSecretInvalid", format!("Secret {} {problem}", self.name))
                .regarding("Secret", &self.name)
        });
        let (pair, cas) = self.last_good.clone().unzip();
        let wake = vec![pair.as_ref().map(|pair| pair.leaf.not_after)];
        Current { pair, cas, events: report.into_iter().collect(), wake }
    }

    pub async fn changed(&mut self) {
        changed(&mut self.watched).await;
    }
}
