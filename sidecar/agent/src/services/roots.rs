//! The Service roots: the CAs that verify a Service whose entry brings none.

use std::sync::Arc;

use spokegate_api::settings::{CaSource, SourceKind};
use spokegate_k8s::ca_sources;
use spokegate_pki::bundle::Bundle;
use spokegate_supervisor::channel::latest;
use tokio::sync::watch;

use super::inputs::AgentInputs;

/// ConfigMaps and keys that a cluster publishes in every namespace. The first follows a rotation of
/// the cluster's CA, and the second exists on OpenShift only.
const PUBLISHED: [(&str, &str); 2] = [("kube-root-ca.crt", "ca.crt"), ("openshift-service-ca.crt", "service-ca.crt")];

pub(super) struct Roots {
    at_start: Bundle,
    pub watched: watch::Receiver<Option<Arc<Bundle>>>,
}

impl Roots {
    pub fn watch(inputs: &AgentInputs) -> Self {
        let settings = &inputs.settings;
        let at_start = Bundle::read(&inputs.cluster_ca_pem, time::OffsetDateTime::now_utc());
        let at_start = at_start.map(|parsed| parsed.bundle).unwrap_or_default();
        if !settings.enable_service_proxy {
            // The chart then grants no right to read the sources.
            return Self { at_start, watched: watch::channel(Some(Arc::default())).1 };
        }
        let published = PUBLISHED.map(|(name, key)| CaSource {
            kind: SourceKind::ConfigMap,
            namespace: None,
            name: name.into(),
            key: Some(key.into()),
        });
        let sources = [&published[..], &settings.services.extra_cas].concat();
        let watched = ca_sources::watch_bundle(&inputs.client, &settings.namespace, "spokegate-agent", sources);
        Self { at_start, watched }
    }

    /// The roots as PEM, and whether every source has been asked for.
    pub fn current(&mut self) -> (Arc<str>, bool) {
        let watched = latest(&mut self.watched);
        let mut roots = self.at_start.clone();
        watched.iter().for_each(|bundle| roots.merge(bundle));
        (roots.to_pem().into(), watched.is_some())
    }
}
