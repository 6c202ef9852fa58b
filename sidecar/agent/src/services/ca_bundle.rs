//! The CA bundle that verifies a Service whose entry has no `ca`.

use std::sync::Arc;

use spokegate_api::settings::{AgentSettings, CaSource, SourceKind};
use spokegate_k8s::ca_sources;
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
    pub fn watch(client: &kube::Client, settings: &AgentSettings, cluster_ca_pem: &str) -> Self {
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
        Self { initial, watched: ca_sources::watch_bundle(client, &settings.namespace, "spokegate-agent", sources) }
    }

    /// The roots as PEM, and whether every source has synced.
    pub fn current(&mut self) -> (Arc<str>, bool) {
        let watched = latest(&mut self.watched);
        let mut roots = self.initial.clone();
        watched.iter().for_each(|bundle| roots.merge(bundle));
        (roots.to_pem().into(), watched.is_some())
    }
}
