//! What the reconciler needs of a cluster: its own bindings, and which namespaces exist.

use std::collections::BTreeSet;

use spokegate_types::access::BindingId;

/// A RoleBinding, or without a namespace a ClusterRoleBinding. The policy gives it its name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Binding {
    pub policy: String,
    pub namespace: Option<String>,
    pub id: BindingId,
    pub cluster_role: String,
    /// Its only subject.
    pub group: String,
}

/// A binding that this agent made.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredBinding {
    pub binding: Binding,
    pub uid: String,
    /// False if it has been edited in a way that `binding` does not show.
    pub is_intact: bool,
    /// A finalizer holds it, and it is still in force.
    pub is_deleted: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observed {
    pub bindings: Vec<StoredBinding>,
    /// At least those that the values allow, without those that are being deleted.
    pub namespaces: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    #[error("{0} exists, and is not the agent's")]
    Conflict(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Unavailable(String),
}

pub trait BindingStore: Send + Sync + 'static {
    /// The bindings are never from a cache: a report rests on an old binding being gone.
    fn observe(&self) -> impl Future<Output = Result<Observed, StoreError>> + Send;

    /// Succeeds too if another replica has made the same one. It never replaces an object.
    fn create(&self, binding: &Binding) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Leaves alone a later object of the same name.
    fn delete(&self, stored: &StoredBinding) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Returns when `observe` may have a new result.
    fn changed(&mut self) -> impl Future<Output = ()> + Send;
}
