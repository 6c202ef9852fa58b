//! What a worker knows of the fleet, as its feed has reported it.

use std::collections::BTreeMap;

use spokegate_types::{
    config::{ExposedService, SpokeRoute},
    names::ClusterName,
};

use super::access::{cache::VerdictCache, index::AccessIndex};

#[derive(Clone, Default)]
pub(crate) struct Fleet {
    pub spokes: BTreeMap<ClusterName, SpokeRoute>,
    pub services: Vec<ExposedService>,
    pub access: AccessIndex,
    pub verdicts: VerdictCache,
}
