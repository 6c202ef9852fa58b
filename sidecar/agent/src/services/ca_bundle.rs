//! The CA bundle that verifies a Service whose entry has no `ca`.

use std::sync::Arc;

use spokegate_api::settings::{AgentSettings, CaSource, SourceKind};
use spokegate_k8s::{PodContext, ca_sources};
use spokegate_pki::bundle::Bundle;
use spokegate_supervisor::latest;
use tokio::sync::watch;

/// ConfigMaps and keys that a cluster publishes in every namespace. The first follows a rotation of
/// the cluster's CA, and the second exists on OpenShift only.
const WELL_KNOWN_SOURCES: [(&str, &str); 2] =
    [("kube-root-ca.crt", "ca.crt"), ("openshift-service-ca.crt", "service-ca.crt")];

pub(super) struct ServiceCaBundle {
    initial: Bundle,
    pub watched: watch::Receiver<Option<Arc<Bundle>>>,
}

impl ServiceCaBundle {
    pub fn watch(pod: &PodContext, settings: &AgentSettings, cluster_ca_pem: &str) -> Self {
        let initial = Bundle::read(cluster_ca_pem, time::OffsetDateTime::now_utc());
        let initial = initial.map(|parsed| parsed.bundle).unwrap_or_default();
        if !settings.enable_service_proxy {
            // The chart then grants no permission to read the sources.
            return Self { initial, watched: watch::channel(Some(Arc::default())).1 };
        }
        let well_known = WELL_KNOWN_SOURCES.map(|(name, key)| CaSource {
            kind: SourceKind::ConfigMap,
            namespace: None,
            name: name.into(),
            key: Some(key.into()),
        });
        let sources = [&well_known[..], &settings.services.extra_cas].concat();
        Self { initial, watched: ca_sources::watch_bundle(pod, &sources) }
    }

    /// The roots as PEM, and whether every source has synced.
    pub fn current(&mut self) -> (Arc<str>, bool) {
        let watched = latest(&mut self.watched);
        let mut roots = self.initial.clone();
        watched.iter().for_each(|bundle| roots.merge(bundle));
        (roots.to_pem().into(), watched.is_some())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use http::{Method, Request, Response};
    use http_body_util::BodyExt;
    use kube::client::Body;
    use serde_json::{Value, json};
    use tokio::{sync::mpsc, time::timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_event_for_a_source_in_another_namespace_is_about_this_pod() {
        let (sender, mut events) = mpsc::unbounded_channel::<Value>();
        let forbid_all = move |request: Request<Body>| {
            let sender = sender.clone();
            async move {
                if request.method() == Method::POST {
                    let body = request.into_body().collect().await.unwrap().to_bytes();
                    let _ = sender.send(serde_json::from_slice(&body).unwrap());
                }
                let status = json!({"code": 403, "message": "access denied"});
                Response::builder().status(403).body(Body::from(status.to_string().into_bytes()))
            }
        };
        let pod = PodContext::new(&kube::Client::new(tower::service_fn(forbid_all), "agent"), "agent", "agent-x7k2p");
        let source = json!({"kind": "Secret", "namespace": "apps", "name": "ca"});
        let settings: AgentSettings = serde_json::from_value(json!({"services": {"extraCAs": [source]}})).unwrap();
        let _roots = ServiceCaBundle::watch(&pod, &settings, "");
        let about_a_pod = async {
            loop {
                let event = events.recv().await.unwrap();
                if event["regarding"]["kind"] == "Pod" {
                    break event;
                }
            }
        };
        let event = timeout(Duration::from_secs(60), about_a_pod).await.unwrap();
        assert_eq!(event["regarding"]["name"], "agent-x7k2p");
    }
}
