//! The sidecar's client, namespace and pod name, and reflectors within that namespace.

use std::time::Duration;

use spokegate_api::key_value::Object;

use crate::reflector::{Mirror, Selection};

/// Shorter than for other objects: a removed CA must not stay trusted for long after an outage.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The sidecar's place in its cluster.
#[derive(Clone)]
pub struct Home {
    pub client: kube::Client,
    pub namespace: String,
    /// The name of its pod.
    pub replica: String,
}

impl Home {
    pub fn new(client: &kube::Client, namespace: &str, replica: &str) -> Self {
        Self { client: client.clone(), namespace: namespace.into(), replica: replica.into() }
    }

    pub fn api<K: Object>(&self) -> kube::Api<K> {
        kube::Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub fn mirror<K: Object>(&self, name: &str) -> Mirror<K> {
        mirror(Selection::named(self.api(), name))
    }
}

pub fn mirror<K: Object>(selection: Selection<K>) -> Mirror<K> {
    selection.with_longest_pause(LONGEST_PAUSE).mirror()
}
