//! The sidecar's client, namespace and pod name, and reflectors within that namespace.

use std::time::Duration;

use spokegate_api::key_value::NamespacedObject;

use crate::reflector::{Reflector, WatchSpec};

/// Shorter than for other objects: a removed CA must not stay trusted for long after an outage.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The sidecar's place in its cluster.
#[derive(Clone)]
pub struct PodContext {
    pub client: kube::Client,
    pub namespace: String,
    /// The name of its pod.
    pub pod_name: String,
}

impl PodContext {
    pub fn new(client: &kube::Client, namespace: &str, pod_name: &str) -> Self {
        Self { client: client.clone(), namespace: namespace.into(), pod_name: pod_name.into() }
    }

    pub fn api<K: NamespacedObject>(&self) -> kube::Api<K> {
        kube::Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub fn reflect<K: NamespacedObject>(&self, name: &str) -> Reflector<K> {
        reflect(WatchSpec::named(self.api(), name))
    }
}

pub fn reflect<K: NamespacedObject>(selection: WatchSpec<K>) -> Reflector<K> {
    selection.with_max_backoff(LONGEST_PAUSE).reflect()
}
