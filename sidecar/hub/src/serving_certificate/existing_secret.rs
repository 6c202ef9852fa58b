//! A TLS Secret that someone else writes, such as cert-manager.

use std::time::SystemTime;

use k8s_openapi::api::core::v1::Secret;
use spokegate_api::key_value::Holder;
use spokegate_k8s::{
    events::Report,
    pod_context::Home,
    reflector::{Mirror, Seen},
};
use spokegate_pki::bundle::Bundle;
use spokegate_supervisor::channel::changed;

use super::{current::Current, key_pair::Pair};

pub struct Given {
    name: String,
    watched: Mirror<Secret>,
    last_good: Option<(Pair, Bundle)>,
}

impl Given {
    pub fn new(home: &Home, name: &str) -> Self {
        Self { name: name.into(), watched: home.mirror(name), last_good: None }
    }

    pub fn step(&mut self, now: SystemTime) -> Current {
        let problem = match self.watched.borrow_and_update().one() {
            Seen::Pending => None,
            Seen::Failed(reason) => Some(format!("cannot be read: {reason}")),
            Seen::Known(None) => Some("does not exist; create it, with tls.crt and tls.key".into()),
            Seen::Known(Some(secret)) => {
                let data = secret.data();
                // A public CA's certificate comes with no ca.crt, and callers need none.
                let cas = data.get("ca.crt").and_then(|text| Bundle::read(text, now.into()).ok());
                let cas = cas.map(|reading| reading.bundle).unwrap_or_default();
                let pair = Pair::from_data(&data, now).map(|pair| self.last_good = Some((pair, cas)));
                pair.err().map(|problem| format!("is not served: {problem}"))
            }
        };
        let report = problem.map(|problem| {
            Report::warning("ServingSecretInvalid", format!("Secret {} {problem}", self.name))
                .about("Secret", &self.name)
        });
        let (pair, cas) = self.last_good.clone().unzip();
        let wake = vec![pair.as_ref().map(|pair| pair.leaf.not_after)];
        Current { pair, cas, reports: report.into_iter().collect(), wake }
    }

    pub async fn changed(&mut self) {
        changed(&mut self.watched).await;
    }
}
