//! The union of the clusters' groups, versions and resources. Where they differ, the most common wins.

use std::{cmp::Reverse, collections::BTreeMap};

use super::built_in::{GROUPS, Resource};
use crate::query::failure::Failure;

/// Ten times what one cluster may have.
const MAX_ENTRIES: usize = 60_000;

/// One group and version of one cluster.
pub struct Served {
    pub group: String,
    pub version: String,
    pub is_preferred: bool,
    pub resources: Vec<Resource>,
}

#[derive(Default)]
struct Votes {
    served: usize,
    preferred: usize,
    /// By plural.
    resources: BTreeMap<String, BTreeMap<Resource, usize>>,
}

#[derive(Default)]
pub struct Catalog {
    groups: BTreeMap<String, BTreeMap<String, Votes>>,
    entries: usize,
}

pub struct Group<'a> {
    pub name: &'a str,
    /// The preferred one first.
    pub versions: Vec<(&'a str, Vec<&'a Resource>)>,
}

impl Catalog {
    /// `served` has no group and version twice, and none of those has a plural twice.
    pub fn add(&mut self, served: Vec<Served>) -> Result<(), Failure> {
        if self.entries > MAX_ENTRIES {
            return Err(Failure::TooLarge("the clusters have more than 60,000 different resources"));
        }
        for Served { group, version, is_preferred, resources } in served {
            let votes = self.groups.entry(group).or_default().entry(version).or_default();
            self.entries += usize::from(votes.served == 0);
            votes.served += 1;
            votes.preferred += usize::from(is_preferred);
            for resource in resources {
                let count = votes.resources.entry(resource.plural.clone()).or_default().entry(resource).or_default();
                self.entries += usize::from(*count == 0);
                *count += 1;
            }
        }
        Ok(())
    }

    /// In the order in which kubectl should try them for a name without a group.
    pub fn groups(&self) -> Vec<Group<'_>> {
        let mut groups = Vec::new();
        for (name, versions) in &self.groups {
            let built_in = GROUPS.iter().position(|known| known.name == name);
            let mut versions: Vec<_> = versions.iter().collect();
            // A cluster that lacks the preferred version seems to have no objects, so it is the most widely served.
            versions.sort_by_key(|(version, votes)| {
                let is_pinned = built_in.is_some_and(|index| GROUPS[index].preferred_version == *version);
                Reverse((is_pinned, votes.served, votes.preferred))
            });
            let rank = (built_in.unwrap_or(usize::MAX), Reverse(versions.first().map(|(_, votes)| votes.served)));
            let versions = versions.into_iter().map(|(version, votes)| (version.as_str(), votes.winners())).collect();
            groups.push((rank, Group { name, versions }));
        }
        groups.sort_by_key(|(rank, _)| *rank);
        groups.into_iter().map(|(_, group)| group).collect()
    }
}

impl Votes {
    fn winners(&self) -> Vec<&Resource> {
        let winners = self.resources.values().filter_map(|variants| variants.iter().max_by_key(|(_, count)| **count));
        winners.map(|(resource, _)| resource).collect()
    }
}
