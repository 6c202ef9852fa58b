//! What a mirror holds.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::watch;

/// By name. An object that has not changed keeps its address.
pub type Objects<V> = BTreeMap<String, Arc<V>>;

/// Its watch ends when the last clone is dropped.
pub type Mirror<V> = watch::Receiver<Seen<Objects<V>>>;

/// Once known, objects stay known through an outage.
#[derive(Clone, Debug, PartialEq)]
pub enum Seen<T> {
    Pending,
    /// Why they have never been listed.
    Failed(String),
    Known(T),
}

impl<T> Seen<T> {
    pub fn known(&self) -> Option<&T> {
        if let Self::Known(value) = self { Some(value) } else { None }
    }
}

impl<V> Seen<Objects<V>> {
    /// The object of a selection by name, if it exists.
    pub fn one(&self) -> Seen<Option<Arc<V>>> {
        match self {
            Self::Pending => Seen::Pending,
            Self::Failed(reason) => Seen::Failed(reason.clone()),
            Self::Known(objects) => Seen::Known(objects.values().next().cloned()),
        }
    }
}
