//! Totals over the fleet index, which are kept up to date entry by entry.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use spokegate_api::spoke::READY;
use spokegate_storage::fleet_ca::AgentTrustStatus;
use spokegate_types::names::ClusterName;

use super::entry::SpokeEntry;

/// The values of the metric's label.
pub const STATES: [&str; 4] = ["ready", UNREADY, "unjoined", "suspended"];
pub const UNREADY: &str = "unready";

pub fn state(entry: &SpokeEntry) -> &'static str {
    match entry.enrolment() {
        _ if entry.spoke.spec.suspended => "suspended",
        None => "unjoined",
        Some(_) if entry.spoke.is_condition_true(READY) => "ready",
        Some(_) => UNREADY,
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Summary {
    /// Each of these three counts Spokes, and has no zero.
    pub states: BTreeMap<&'static str, usize>,
    pub cluster_sets: BTreeMap<String, usize>,
    pub expiries: BTreeMap<SystemTime, usize>,
    /// The Spokes whose enrolment is void, but not yet marked so in its Secret.
    pub newly_void: BTreeSet<ClusterName>,
}

impl Summary {
    pub(super) fn add(&mut self, entry: &SpokeEntry) {
        self.count(entry, 1);
        self.newly_void.extend(entry.newly_void().map(|_| entry.name.clone()));
    }

    pub(super) fn remove(&mut self, entry: &SpokeEntry) {
        self.count(entry, -1);
        self.newly_void.remove(&entry.name);
    }

    fn count(&mut self, entry: &SpokeEntry, by: isize) {
        adjust(&mut self.states, Some(state(entry)), by);
        entry.cluster_sets.iter().for_each(|set| adjust(&mut self.cluster_sets, Some(set.clone()), by));
        adjust(&mut self.expiries, AgentTrustStatus::from(&*entry.spoke).expiry, by);
    }
}

fn adjust<K: Ord>(counts: &mut BTreeMap<K, usize>, key: Option<K>, by: isize) {
    let Some(key) = key else { return };
    let count = counts.remove(&key).unwrap_or_default().saturating_add_signed(by);
    counts.extend((count > 0).then_some((key, count)));
}
