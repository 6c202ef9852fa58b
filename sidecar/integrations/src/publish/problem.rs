//! Why a Spoke is not published. Each is the reason and the message of its condition.

use spokegate_k8s::{ObjectMap, SyncState};

use crate::context::is_crd_missing;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error("the CRD {0} is not installed; install it, or disable what needs it")]
    CrdMissing(String),
    #[error("cannot list {resource}: {cause}")]
    ListFailed { resource: &'static str, cause: String },
    #[error("cannot write {object}: {cause}")]
    WriteFailed { object: String, cause: String },
    #[error("the hub has not published its CA in the ConfigMap spokegate-ca; check that its pods are ready")]
    ServingCaMissing,
    #[error("someone else has made {0} for this name, and it is left alone; delete it to have it replaced")]
    Conflict(String),
    #[error("OCM has no ClusterProfile of this cluster; turn on its feature gate, and bind a set with the cluster")]
    NoProfile,
}

impl Problem {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::CrdMissing(_) => "CRDMissing",
            Self::ListFailed { .. } => "ListFailed",
            Self::WriteFailed { .. } => "WriteFailed",
            Self::ServingCaMissing => "ServingCAMissing",
            Self::Conflict(_) => "Conflict",
            Self::NoProfile => "NoProfile",
        }
    }
}

/// A failed list is never taken for an empty one.
pub fn listed<'a, V>(resource: &'static str, state: &'a SyncState<ObjectMap<V>>) -> Result<&'a ObjectMap<V>, Problem> {
    match state {
        SyncState::Synced(objects) => Ok(objects),
        SyncState::Failed(cause) if is_crd_missing(cause) => Err(Problem::CrdMissing(resource.into())),
        SyncState::Failed(cause) => Err(Problem::ListFailed { resource, cause: cause.clone() }),
        SyncState::Pending => Err(Problem::ListFailed { resource, cause: "no answer yet".into() }),
    }
}
