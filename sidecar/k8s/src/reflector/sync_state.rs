//! A reflector's cache and its sync state.

use std::sync::Arc;

use spokegate_supervisor::DeltaMap;
use tokio::sync::watch;

/// By name, or by `namespace/name` if the watch spans namespaces. An object that has not changed keeps its `Arc`.
pub type ObjectMap<V> = DeltaMap<String, Arc<V>>;

/// Its watch ends when the last clone is dropped.
pub type Reflector<V> = watch::Receiver<SyncState<ObjectMap<V>>>;

/// Once `Synced`, it stays so through an outage.
#[derive(Clone, Debug, PartialEq)]
pub enum SyncState<T> {
    Pending,
    /// The initial list has not succeeded yet, for this reason.
    Failed(String),
    Synced(T),
}

/// Whether the reason of a [`SyncState::Failed`] is the API server's message for a denial by its authorizer.
pub fn is_forbidden(reason: &str) -> bool {
    reason.contains(" is forbidden")
}

impl<T> SyncState<T> {
    pub fn synced(&self) -> Option<&T> {
        if let Self::Synced(value) = self { Some(value) } else { None }
    }
}

impl<V> SyncState<ObjectMap<V>> {
    /// The object of a watch by name, if it exists.
    pub fn single(&self) -> SyncState<Option<Arc<V>>> {
        match self {
            Self::Pending => SyncState::Pending,
            Self::Failed(reason) => SyncState::Failed(reason.clone()),
            Self::Synced(objects) => SyncState::Synced(objects.values().next().cloned()),
        }
    }
}
