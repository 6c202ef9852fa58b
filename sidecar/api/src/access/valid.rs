//! An AccessPolicy that grants something.

use kube::ResourceExt;
use spokegate_types::{access::PolicyRule, names::is_label};

use super::{
    policy::{AccessPolicy, PolicyError},
    raw::RawObject,
};

#[derive(Clone, Debug, PartialEq)]
pub struct ValidPolicy {
    pub policy: AccessPolicy,
    pub rule: PolicyRule,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidPolicy {
    #[error("it is being deleted")]
    Deleted,
    #[error("its name is not a DNS label")]
    Name,
    #[error("its spec cannot be read: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error(transparent)]
    Rule(#[from] PolicyError),
}

impl ValidPolicy {
    /// Another controller's finalizer must not keep the access. An unreadable status is left out.
    pub fn read(object: &RawObject<AccessPolicy>) -> Result<Self, InvalidPolicy> {
        if object.metadata.deletion_timestamp.is_some() {
            return Err(InvalidPolicy::Deleted);
        }
        if !is_label(&object.name_any()) {
            return Err(InvalidPolicy::Name);
        }
        let policy = object.parse().or_else(|_| object.parse_without_status())?;
        Ok(Self { rule: policy.rule()?, policy })
    }
}
