//! Reads and writes the discovery documents, both legacy and aggregated.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};
use spokegate_types::names::{is_label, is_subdomain};

use super::{
    built_in::{READ_VERBS, Resource, protect},
    catalog::{Catalog, Group, Served},
};
use crate::query::{
    answer::is_kind,
    failure::{Failure, NOT_JSON},
    request::Document,
};

pub const AGGREGATED_KIND: &str = "APIGroupDiscoveryList";

/// Of one cluster. One with all of Crossplane's providers has about 300 and 2,000.
const MAX_VERSIONS: usize = 1_000;
const MAX_RESOURCES: usize = 5_000;
const MAX_ALIASES: usize = 8;

/// A list that Go writes as `null` if it is empty.
type List<T> = Option<Vec<T>>;

#[derive(Deserialize)]
struct Kind {
    kind: String,
}

#[derive(Deserialize)]
struct Aggregated {
    items: List<AggregatedGroup>,
}

#[derive(Deserialize)]
struct AggregatedGroup {
    metadata: Option<GroupMetadata>,
    versions: List<Version>,
}

#[derive(Deserialize)]
struct GroupMetadata {
    name: Option<String>,
}

#[derive(Deserialize)]
struct Version {
    version: String,
    resources: List<RawResource>,
    freshness: Option<String>,
}

/// In either format.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawResource {
    #[serde(alias = "name")]
    resource: String,
    #[serde(alias = "singularName")]
    singular_resource: Option<String>,
    kind: Option<String>,
    response_kind: Option<Kind>,
    namespaced: Option<bool>,
    scope: Option<String>,
    verbs: List<String>,
    short_names: List<String>,
    categories: List<String>,
}

#[derive(Deserialize)]
struct LegacyVersions {
    versions: List<String>,
}

#[derive(Deserialize)]
struct LegacyGroups {
    groups: List<LegacyGroup>,
}

#[derive(Deserialize)]
struct LegacyGroup {
    name: String,
    versions: List<Version>,
}

#[derive(Deserialize)]
struct LegacyResources {
    resources: List<RawResource>,
}

pub struct Parsed {
    pub served: Vec<Served>,
    pub is_aggregated: bool,
}

/// One cluster's answer to a request for `document`.
pub fn parse(document: &Document, json: &[u8]) -> Result<Parsed, Failure> {
    let kind = serde_json::from_slice::<Kind>(json)?.kind;
    let version = |version, resources| Version { version, resources, freshness: None };
    let groups: Vec<(String, List<Version>)> = match (document, kind.as_str()) {
        (Document::CoreVersions | Document::Groups, AGGREGATED_KIND) => {
            let groups = serde_json::from_slice::<Aggregated>(json)?.items.into_iter().flatten();
            groups.map(|group| (group.metadata.and_then(|it| it.name).unwrap_or_default(), group.versions)).collect()
        }
        (Document::CoreVersions, "APIVersions") => {
            let names = serde_json::from_slice::<LegacyVersions>(json)?.versions.into_iter().flatten();
            vec![(String::new(), Some(names.take(MAX_VERSIONS).map(|name| version(name, None)).collect()))]
        }
        (Document::Groups, "APIGroupList") => {
            let groups = serde_json::from_slice::<LegacyGroups>(json)?.groups.into_iter().flatten();
            groups.map(|group| (group.name, group.versions)).collect()
        }
        (Document::Group(name), "APIGroup") => {
            vec![(name.clone(), serde_json::from_slice::<LegacyGroup>(json)?.versions)]
        }
        (Document::Resources { group, version: name }, "APIResourceList") => {
            let resources = serde_json::from_slice::<LegacyResources>(json)?.resources;
            vec![(group.clone(), Some(vec![version(name.clone(), resources)]))]
        }
        _ => return Err(NOT_JSON),
    };

    let (mut served, mut seen, mut total) = (Vec::new(), BTreeSet::new(), 0);
    for (group, versions) in groups {
        for (index, Version { version, resources, freshness }) in versions.into_iter().flatten().enumerate() {
            let is_valid = match document {
                Document::CoreVersions => group.is_empty() && version == "v1",
                Document::Groups => is_subdomain(&group) && is_label(&version),
                _ => is_label(&version),
            };
            // An aggregated API that is down has no resources to tell of.
            if !is_valid || freshness.is_some_and(|it| it == "Stale") || !seen.insert((group.clone(), version.clone()))
            {
                continue;
            }
            total += resources.as_ref().map_or(0, Vec::len);
            if seen.len() > MAX_VERSIONS || total > MAX_RESOURCES {
                return Err(Failure::TooLarge("it has more than 1,000 group versions or 5,000 resources"));
            }
            let mut plurals = BTreeSet::new();
            let resources = resources.into_iter().flatten().filter_map(|raw| protect(&group, checked(raw)?));
            let resources = resources.filter(|resource| plurals.insert(resource.plural.clone())).collect();
            served.push(Served { group: group.clone(), version, is_preferred: index == 0, resources });
        }
    }
    Ok(Parsed { served, is_aggregated: kind == AGGREGATED_KIND })
}

/// `None` for a subresource, and for names that Kubernetes would not accept.
fn checked(raw: RawResource) -> Option<Resource> {
    let names =
        |list: List<String>| list.into_iter().flatten().filter(|name| is_label(name)).take(MAX_ALIASES).collect();
    let verbs = raw.verbs.unwrap_or_default();
    Some(Resource {
        plural: Some(raw.resource).filter(|name| is_label(name))?,
        singular: raw.singular_resource.filter(|name| is_label(name)).unwrap_or_default(),
        kind: raw.kind.or(raw.response_kind.map(|it| it.kind)).filter(|kind| is_kind(kind))?,
        is_namespaced: raw.namespaced.unwrap_or_else(|| raw.scope.is_some_and(|scope| scope == "Namespaced")),
        verbs: READ_VERBS.into_iter().filter(|verb| verbs.iter().any(|own| own == verb)).map(String::from).collect(),
        short_names: names(raw.short_names),
        categories: names(raw.categories),
    })
}

pub fn aggregated(catalog: &Catalog, api_version: &str) -> Value {
    let group = |Group { name, versions }: Group| {
        let versions = versions.into_iter().map(|(version, resources)| {
            let resources = resources.into_iter().map(|resource| {
                json!({
                    "resource": resource.plural,
                    "singularResource": resource.singular,
                    "responseKind": {"group": name, "version": version, "kind": resource.kind},
                    "scope": if resource.is_namespaced { "Namespaced" } else { "Cluster" },
                    "verbs": resource.verbs,
                    "shortNames": resource.short_names,
                    "categories": resource.categories,
                })
            });
            json!({"version": version, "resources": Value::from_iter(resources), "freshness": "Current"})
        });
        json!({"metadata": {"name": name}, "versions": Value::from_iter(versions)})
    };
    let items = Value::from_iter(catalog.groups().into_iter().map(group));
    json!({"kind": AGGREGATED_KIND, "apiVersion": format!("apidiscovery.k8s.io/{api_version}"), "metadata": {}, "items": items})
}

pub fn legacy(catalog: &Catalog, document: &Document) -> Value {
    let groups = catalog.groups();
    let group = |Group { name, versions }: &Group| {
        let versions = versions.iter().map(|(it, _)| json!({"groupVersion": format!("{name}/{it}"), "version": it}));
        let versions: Vec<Value> = versions.collect();
        json!({"kind": "APIGroup", "apiVersion": "v1", "name": name, "preferredVersion": versions.first(), "versions": versions})
    };
    match document {
        Document::CoreVersions => json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}),
        Document::Group(name) => group(groups.first().unwrap_or(&Group { name, versions: Vec::new() })),
        Document::Resources { group, version } => {
            let resources = groups.iter().flat_map(|group| &group.versions).flat_map(|(_, resources)| resources);
            let resources = resources.map(|resource| {
                json!({
                    "name": resource.plural,
                    "singularName": resource.singular,
                    "kind": resource.kind,
                    "namespaced": resource.is_namespaced,
                    "verbs": resource.verbs,
                    "shortNames": resource.short_names,
                    "categories": resource.categories,
                })
            });
            json!({
                "kind": "APIResourceList",
                "apiVersion": "v1",
                "groupVersion": format!("{group}/{version}").trim_start_matches('/'),
                "resources": Value::from_iter(resources),
            })
        }
        _ => json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": Value::from_iter(groups.iter().map(group))}),
    }
}
