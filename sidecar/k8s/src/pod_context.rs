//! The sidecar's client, namespace and pod name, and reflectors within that namespace.

use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use spokegate_api::key_value::NamespacedObject;

use crate::{
    leadership::Leadership,
    reflector::{Reflector, WatchSpec},
};

/// Shorter than for other objects: a removed CA must not stay trusted for long after an outage.
const MAX_BACKOFF: Duration = Duration::from_secs(2);

/// The sidecar's client and the identity of its pod.
#[derive(Clone)]
pub struct PodContext {
    pub client: kube::Client,
    pub namespace: String,
    pub pod_name: String,
    pub leadership: Leadership,
}

impl PodContext {
    pub fn new(client: &kube::Client, namespace: &str, pod_name: &str) -> Self {
        Self {
            client: client.clone(),
            namespace: namespace.into(),
            pod_name: pod_name.into(),
            leadership: Leadership::default(),
        }
    }

    /// A reference to an object of the core API group in this namespace.
    pub fn object_ref(&self, kind: &str, name: &str) -> ObjectReference {
        let [api_version, kind, namespace, name] = ["v1", kind, &self.namespace, name].map(|text| Some(text.into()));
        ObjectReference { api_version, kind, namespace, name, ..ObjectReference::default() }
    }

    pub fn api<K: NamespacedObject>(&self) -> kube::Api<K> {
        kube::Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub fn reflect<K: NamespacedObject>(&self, name: &str) -> Reflector<K> {
        reflect(WatchSpec::named(self.api(), name))
    }
}

pub(crate) fn reflect<K: NamespacedObject>(spec: WatchSpec<K>) -> Reflector<K> {
    spec.with_max_backoff(MAX_BACKOFF).reflect()
}
