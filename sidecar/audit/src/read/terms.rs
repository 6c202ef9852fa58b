//! What a search asks for, and whether a record is that.

use std::{borrow::Cow, collections::BTreeSet};

use serde::Deserialize;

use super::time_range::TimeRange;

/// A record must match each term that is set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Terms {
    pub time: TimeRange,
    /// A record with no cluster matches only if this is `None`.
    pub clusters: Option<BTreeSet<String>>,
    pub user: Option<String>,
    /// Or the name of an event.
    pub verb: Option<String>,
    /// `deployments` also matches `deployments.apps` and `deployments.apps/scale`.
    pub resource: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// Of the record, or of its recording.
    pub id: Option<String>,
}

/// The fields of a record that a search reads.
#[derive(Default, Deserialize)]
pub(super) struct Fields<'a> {
    #[serde(borrow)]
    pub time: Cow<'a, str>,
    #[serde(borrow)]
    pub stage: Cow<'a, str>,
    pub id: Option<String>,
    pub recording: Option<String>,
    pub cluster: Option<String>,
    pub user: Option<String>,
    pub verb: Option<String>,
    pub event: Option<String>,
    pub resource: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl Terms {
    pub(super) fn matches(&self, record: &Fields) -> bool {
        let is_any = |term: &Option<String>, fields: &[&Option<String>]| term.is_none() || fields.contains(&term);
        let has_cluster = |names: &BTreeSet<String>| record.cluster.as_ref().is_some_and(|it| names.contains(it));
        let has_resource = |term: &String| record.resource.as_ref().is_some_and(|it| is_resource(it, term));
        self.time.contains(&record.time)
            && self.clusters.as_ref().is_none_or(has_cluster)
            && self.resource.as_ref().is_none_or(has_resource)
            && is_any(&self.user, &[&record.user])
            && is_any(&self.verb, &[&record.verb, &record.event])
            && is_any(&self.namespace, &[&record.namespace])
            && is_any(&self.name, &[&record.name])
            && is_any(&self.id, &[&record.id, &record.recording])
    }

    /// Text that each matching line has, unless it has an escape. The rarest is likely to be the first.
    pub(super) fn needles(&self) -> Vec<String> {
        let only_cluster = self.clusters.as_ref().filter(|names| names.len() == 1).and_then(BTreeSet::first);
        let whole = |term: Option<&String>| term.map(|text| format!("\"{text}\""));
        let resource = self.resource.as_ref().map(|term| format!("\"{}", Resource::split(term).plural));
        let [id, name, user, namespace, verb] =
            [&self.id, &self.name, &self.user, &self.namespace, &self.verb].map(|term| whole(term.as_ref()));
        [id, name, user, resource, namespace, whole(only_cluster), verb].into_iter().flatten().collect()
    }
}

struct Resource<'a> {
    plural: &'a str,
    group: Option<&'a str>,
    subresource: Option<&'a str>,
}

impl<'a> Resource<'a> {
    fn split(text: &'a str) -> Self {
        let split = |text: &'a str, at| text.split_once(at).map_or((text, None), |(head, tail)| (head, Some(tail)));
        let (resource, subresource) = split(text, '/');
        let (plural, group) = split(resource, '.');
        Self { plural, group, subresource }
    }
}

fn is_resource(recorded: &str, term: &str) -> bool {
    let (recorded, term) = (Resource::split(recorded), Resource::split(term));
    recorded.plural == term.plural
        && (term.group.is_none() || term.group == recorded.group)
        && (term.subresource.is_none() || term.subresource == recorded.subresource)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_may_leave_out_its_group_and_its_subresource() {
        for term in ["deployments", "deployments.apps", "deployments/scale", "deployments.apps/scale"] {
            assert!(is_resource("deployments.apps/scale", term), "{term}");
        }
        for term in ["deployment", "apps", "scale", "deployments.extensions", "deployments/status"] {
            assert!(!is_resource("deployments.apps/scale", term), "{term}");
        }
        assert!(!is_resource("pods", "pods/exec"));
    }
}
