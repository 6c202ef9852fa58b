//! The stream limiter: caps open streams, so that one cluster or caller cannot starve the rest.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use spokegate_types::{config::Limits, names::ClusterName};

use crate::{identity::Caller, status::Denial};

/// Each upgrade takes one of the 2,048 connections that a cluster's transport allows.
const UPGRADES_PER_CALLER: u32 = 512;

/// The empty user stands for all anonymous and pass-through callers, who share one caller's limit.
#[derive(Default)]
struct Counts {
    clusters: BTreeMap<ClusterName, u32>,
    callers: BTreeMap<String, u32>,
    pairs: BTreeMap<(ClusterName, String), u32>,
    upgrades: BTreeMap<(ClusterName, String), u32>,
}

#[derive(Clone, Default)]
pub(super) struct StreamLimiter(Rc<RefCell<Counts>>);

/// Released on drop.
pub(super) struct Permit {
    limiter: StreamLimiter,
    pair: (ClusterName, String),
    is_upgrade: bool,
}

impl StreamLimiter {
    pub fn acquire(
        &self,
        limits: &Limits,
        cluster: ClusterName,
        caller: Option<&Caller>,
        is_upgrade: bool,
    ) -> Result<Permit, Denial> {
        let pair = (cluster, caller.map(|caller| caller.subject().username.clone()).unwrap_or_default());
        let counts = &mut *self.0.borrow_mut();
        let check = |count: Option<&u32>, limit: u32, what: &str| {
            if count.copied().unwrap_or_default() < limit {
                return Ok(());
            }
            Err(Denial::new(429, format!("the limit of {limit} open {what} is reached; close some")))
        };
        let (per_cluster, per_caller) = (limits.streams_per_cluster, limits.streams_per_caller);
        check(counts.clusters.get(&pair.0), per_cluster, "requests to one cluster (limits.streamsPerCluster)")?;
        check(counts.callers.get(&pair.1), per_caller, "requests of one caller (limits.streamsPerCaller)")?;
        // A quarter of each cluster is left for the others.
        check(counts.pairs.get(&pair), per_cluster - per_cluster / 4, "requests of one caller to one cluster")?;
        if is_upgrade {
            check(counts.upgrades.get(&pair), UPGRADES_PER_CALLER, "upgrades of one caller to one cluster")?;
            increment(&mut counts.upgrades, &pair);
        }
        increment(&mut counts.clusters, &pair.0);
        increment(&mut counts.callers, &pair.1);
        increment(&mut counts.pairs, &pair);
        Ok(Permit { limiter: self.clone(), pair, is_upgrade })
    }
}

impl Permit {
    pub fn cluster(&self) -> &ClusterName {
        &self.pair.0
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let counts = &mut *self.limiter.0.borrow_mut();
        decrement(&mut counts.clusters, &self.pair.0);
        decrement(&mut counts.callers, &self.pair.1);
        decrement(&mut counts.pairs, &self.pair);
        if self.is_upgrade {
            decrement(&mut counts.upgrades, &self.pair);
        }
    }
}

fn increment<K: Ord + Clone>(counts: &mut BTreeMap<K, u32>, key: &K) {
    match counts.get_mut(key) {
        Some(count) => *count += 1,
        None => drop(counts.insert(key.clone(), 1)),
    }
}

fn decrement<K: Ord>(counts: &mut BTreeMap<K, u32>, key: &K) {
    match counts.get_mut(key) {
        Some(count) if *count > 1 => *count -= 1,
        _ => drop(counts.remove(key)),
    }
}
