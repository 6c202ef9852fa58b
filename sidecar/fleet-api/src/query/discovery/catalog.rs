//! The union of the clusters' groups, versions and resources. Where they differ, the most common wins.

use std::{cmp::Reverse, collections::BTreeMap};

use super::built_in::{GROUPS, Resource, built_in_kind};
use crate::query::failure::Failure;

/// Ten times what one cluster may have.
const MAX_ENTRIES: usize = 60_000;
/// A resource with its names, in the nodes of two maps.
const ENTRY_BYTES: usize = 2048;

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
    /// About how much more memory it would take with `served`.
    pub fn growth(&self, served: &[Served]) -> usize {
        let new_entries = |it: &Served| {
            let votes = self.groups.get(&it.group).and_then(|versions| versions.get(&it.version));
            let is_new = |resource: &&Resource| {
                let variants = votes.and_then(|votes| votes.resources.get(&resource.plural));
                variants.is_none_or(|variants| !variants.contains_key(*resource))
            };
            usize::from(votes.is_none()) + it.resources.iter().filter(is_new).count()
        };
        served.iter().map(new_entries).sum::<usize>() * ENTRY_BYTES
    }

    /// The most votes that each name has in a group that is not built in.
    fn custom_names(&self) -> BTreeMap<String, usize> {
        let mut names = BTreeMap::new();
        let custom = self.groups.iter().filter(|(name, _)| GROUPS.iter().all(|known| known.name != name.as_str()));
        for votes in custom.flat_map(|(_, versions)| versions.values()) {
            for (resource, count) in votes.winners() {
                for name in names_of(resource) {
                    let most = names.entry(name).or_insert(0);
                    *most = count.max(*most);
                }
            }
        }
        names
    }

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
        let (mut groups, custom_names) = (Vec::new(), self.custom_names());
        for (name, versions) in &self.groups {
            let built_in = GROUPS.iter().position(|known| known.name == name);
            let mut versions: Vec<_> = versions.iter().collect();
            // A cluster that lacks the preferred version seems to have no objects, so it is the most widely served.
            versions.sort_by_key(|(version, votes)| {
                let is_pinned = built_in.is_some_and(|index| GROUPS[index].preferred_version == *version);
                Reverse((is_pinned, votes.served, votes.preferred))
            });
            let rank = (built_in.unwrap_or(usize::MAX), Reverse(versions.first().map(|(_, votes)| votes.served)));
            // Built-in groups come first, so a resource that one cluster invents there would take a CRD's name.
            let keeps_names = |(resource, count): &(&Resource, usize)| {
                built_in.is_none()
                    || built_in_kind(name, &resource.plural).is_some()
                    || names_of(resource).iter().all(|own| custom_names.get(own).is_none_or(|most| most < count))
            };
            let mut shown = Vec::new();
            for (version, votes) in versions {
                let resources = votes.winners().into_iter().filter(keeps_names).map(|(resource, _)| resource);
                shown.push((version.as_str(), resources.collect()));
            }
            groups.push((rank, Group { name, versions: shown }));
        }
        groups.sort_by_key(|(rank, _)| *rank);
        groups.into_iter().map(|(_, group)| group).collect()
    }
}

fn names_of(resource: &Resource) -> Vec<String> {
    let own = [resource.plural.clone(), resource.singular.clone(), resource.kind.to_lowercase()];
    own.into_iter().chain(resource.short_names.clone()).filter(|name| !name.is_empty()).collect()
}

impl Votes {
    fn winners(&self) -> Vec<(&Resource, usize)> {
        let winners = self.resources.values().filter_map(|variants| variants.iter().max_by_key(|(_, count)| **count));
        winners.map(|(resource, count)| (resource, *count)).collect()
    }
}
