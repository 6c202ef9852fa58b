//! A TLS Secret that someone else writes, such as cert-manager.

use std::{sync::Arc, time::SystemTime};

use k8s_openapi::api::core::v1::Secret;
use spokegate_mirror::{Mirror, Seen, changed, publish};
use spokegate_pki::{KeyedChain, bundle::Bundle};
use tokio::sync::watch;

use super::{Current, pair::Pair};
use crate::cluster::{Holder, Home, Report, Reporter};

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

/// The last good pair of a TLS Secret. What is wrong with it goes to an Event.
pub fn watch_tls_secret(
    client: &kube::Client,
    namespace: &str,
    replica: &str,
    name: &str,
) -> watch::Receiver<Option<Arc<KeyedChain>>> {
    let home = Home::new(client, namespace, replica);
    let (mut given, mut reporter) = (Given::new(&home, name), Reporter::new(&home));
    let (sender, receiver) = watch::channel(None);
    tokio::spawn(async move {
        while !sender.is_closed() {
            let current = given.step(SystemTime::now());
            reporter.set(current.reports);
            publish(&sender, current.pair.map(|pair| pair.keyed));
            given.changed().await;
        }
    });
    receiver
}
