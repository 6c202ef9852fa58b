//! What a worker knows of the fleet, as its feed has reported it.

use std::collections::BTreeMap;

use spokegate_types::{
    config::{ExposedService, SpokeRoute},
    names::ClusterName,
};

#[derive(Clone, Default)]
pub(crate) struct Fleet {
    pub spokes: BTreeMap<ClusterName, SpokeRoute>,
    pub services: Vec<ExposedService>,
}
