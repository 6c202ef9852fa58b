//! The resources of Kubernetes 1.34, in the API server's order of groups. A cluster says only whether it serves one.
//!
//! A vote would not do: of two clusters, either could be the one that lies.

use std::{collections::BTreeSet, sync::LazyLock};

pub const READ_VERBS: [&str; 3] = ["get", "list", "watch"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resource {
    pub plural: String,
    pub singular: String,
    pub kind: String,
    pub is_namespaced: bool,
    pub verbs: Vec<String>,
    pub short_names: Vec<String>,
    pub categories: Vec<String>,
}

pub struct Group {
    pub name: &'static str,
    pub preferred_version: &'static str,
    resources: Vec<Resource>,
}

pub static GROUPS: LazyLock<Vec<Group>> = LazyLock::new(|| {
    let mut groups: Vec<Group> = Vec::new();
    for line in include_str!("built_in.txt").lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        if let ([plural, kind, scope, options @ ..], Some(group)) = (&words[..], groups.last_mut()) {
            let option = |key| {
                let list = options.iter().find_map(|option| option.strip_prefix(key))?;
                Some(list.split_terminator(',').map(String::from).collect())
            };
            group.resources.push(Resource {
                plural: (*plural).into(),
                singular: kind.to_lowercase(),
                kind: (*kind).into(),
                is_namespaced: *scope == "Namespaced",
                verbs: option("verbs=").unwrap_or_else(|| READ_VERBS.map(String::from).into()),
                short_names: option("short=").unwrap_or_default(),
                categories: option("in=").unwrap_or_default(),
            });
        } else {
            let (name, preferred_version) = line.split_once('/').unwrap_or(("", line));
            groups.push(Group { name, preferred_version, resources: Vec::new() });
        }
    }
    groups
});

/// What users type for built-in resources: their full names, and their short names and categories.
static NAMES: LazyLock<[BTreeSet<&str>; 2]> = LazyLock::new(|| {
    let all = || GROUPS.iter().flat_map(|group| &group.resources);
    [
        all().flat_map(|resource| [&resource.plural, &resource.singular]).map(String::as_str).collect(),
        all()
            .flat_map(|resource| resource.short_names.iter().chain(&resource.categories))
            .map(String::as_str)
            .collect(),
    ]
});

fn find(group: &str, plural: &str) -> Option<&'static Resource> {
    GROUPS.iter().find(|known| known.name == group)?.resources.iter().find(|resource| resource.plural == plural)
}

pub fn built_in_kind(group: &str, plural: &str) -> Option<&'static str> {
    find(group, plural).map(|resource| resource.kind.as_str())
}

/// What the fleet shows for a resource that a cluster reports. `None` if kubectl would take it for a built-in one.
pub fn protect(group: &str, mut resource: Resource) -> Option<Resource> {
    if let Some(known) = find(group, &resource.plural) {
        return Some(known.clone());
    }
    let [full_names, short_names] = &*NAMES;
    let own = [resource.plural.clone(), resource.singular.clone(), resource.kind.to_lowercase()];
    let takes = |names: &BTreeSet<&str>| own.iter().any(|name| names.contains(name.as_str()));
    // Other groups come after the built-in ones, so `services` of Knative or `pods` of metrics hide nothing.
    let is_built_in_group = GROUPS.iter().any(|known| known.name == group);
    if group.is_empty() || takes(short_names) || (is_built_in_group && takes(full_names)) {
        return None;
    }
    let is_free = |name: &String| !full_names.contains(name.as_str()) && !short_names.contains(name.as_str());
    resource.short_names.retain(is_free);
    // kubectl expands a category before it looks for a resource. To join `all` changes no other resource.
    resource.categories.retain(|name| is_free(name) || matches!(name.as_str(), "all" | "api-extensions"));
    Some(resource)
}
