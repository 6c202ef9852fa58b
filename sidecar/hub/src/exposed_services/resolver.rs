//! The ManagedProxyServiceResolver, which exposes one Service on a set of clusters.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use kube::{CustomResource, Resource, api::ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spokegate_api::spoke::CLUSTER_SET_LABEL;
use spokegate_k8s::{ObjectMap, status::condition};
use spokegate_services::{GLOBAL_SET, ServiceName};
use spokegate_types::{config::ExposedService, names::is_label};

/// Each is an entry in every Envoy worker's table, and in its agents' configuration.
pub(crate) const MAX_RESOLVERS: usize = 1000;

// Spelled as cluster-proxy spells them, for the clients that wait on them.
const CONDITION: &str = "ServiceResolverAvaliable";
const AVAILABLE: &str = "ManagedProxyServiceResolverAvaliable";
const NOT_LEGAL: &str = "ManagedProxyServiceResolverNotLegal";
const NO_SUCH_SET: &str = "ManagedClusterSetNotExisted";

/// Exposes one Service on every cluster of a set.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "proxy.open-cluster-management.io",
    version = "v1alpha1",
    kind = "ManagedProxyServiceResolver",
    doc = "Exposes one Service on every cluster of a set.",
    status = "ResolverStatus",
    printcolumn = r#"{"name":"Set","type":"string","jsonPath":".spec.managedClusterSelector.managedClusterSet.name"}"#,
    printcolumn = r#"{"name":"Namespace","type":"string","jsonPath":".spec.serviceSelector.serviceRef.namespace"}"#,
    printcolumn = r#"{"name":"Service","type":"string","jsonPath":".spec.serviceSelector.serviceRef.name"}"#,
    printcolumn = r#"{"name":"Available","type":"string","jsonPath":".status.conditions[?(@.type==\"ServiceResolverAvaliable\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ResolverSpec {
    managed_cluster_selector: ClusterSelector,
    service_selector: ServiceSelector,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ClusterSelector {
    #[serde(default, rename = "type")]
    kind: ClusterSelectorKind,
    managed_cluster_set: Option<ClusterSet>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
enum ClusterSelectorKind {
    #[default]
    ManagedClusterSet,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct ClusterSet {
    /// The value of the Spokes' label cluster.open-cluster-management.io/clusterset, or "global" for all.
    name: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ServiceSelector {
    #[serde(default, rename = "type")]
    kind: ServiceSelectorKind,
    service_ref: Option<ServiceRef>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
enum ServiceSelectorKind {
    #[default]
    ServiceRef,
}

/// The Service, in each managed cluster.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct ServiceRef {
    namespace: String,
    name: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub(crate) struct ResolverStatus {
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// The schema allows a resolver with no spec, which must not fail deserialization of the whole list.
pub(crate) type GuardedResolver = kube::core::DeserializeGuard<ManagedProxyServiceResolver>;

/// The cached form of a resolver.
#[derive(Debug, PartialEq)]
pub(crate) struct Resolver {
    pub metadata: ObjectMeta,
    /// The Service that it exposes, or why its spec is invalid.
    pub entry: Result<ExposedService, &'static str>,
    condition: Option<Condition>,
    /// Those of other controllers.
    pub other_conditions: Vec<Condition>,
}

impl Resolver {
    pub fn read(resolver: &GuardedResolver) -> Self {
        let conditions = resolver.0.iter().flat_map(|it| &it.status).flat_map(|status| &status.conditions);
        let (mut own, other_conditions): (Vec<_>, _) = conditions.cloned().partition(|it| it.type_ == CONDITION);
        Self { metadata: resolver.meta().clone(), entry: entry(resolver), condition: own.pop(), other_conditions }
    }
}

fn entry(resolver: &GuardedResolver) -> Result<ExposedService, &'static str> {
    let spec = &resolver.0.as_ref().or(Err("set spec.managedClusterSelector and spec.serviceSelector"))?.spec;
    let set = spec.managed_cluster_selector.managed_cluster_set.as_ref().filter(|set| !set.name.is_empty());
    let set = set.ok_or("set spec.managedClusterSelector.managedClusterSet.name")?;
    let service = spec.service_selector.service_ref.as_ref().ok_or("set spec.serviceSelector.serviceRef")?;
    let entry = ExposedService {
        namespace: service.namespace.clone(),
        service: service.name.clone(),
        cluster_set: Some(set.name.clone()),
        ..ExposedService::default()
    };
    if !is_label(&entry.namespace) || !is_label(&entry.service) {
        Err("the namespace and name of serviceRef must be lower-case letters, digits and hyphens")
    } else if ServiceName::from(&entry) == ServiceName::api_server() {
        Err("default/kubernetes is the API server, which needs no resolver")
    } else {
        Ok(entry)
    }
}

/// The valid resolvers, oldest first, so that a new one never displaces one that works. Only the first [`MAX_RESOLVERS`]
/// are in effect.
pub(crate) fn by_age(resolvers: &ObjectMap<Resolver>) -> Vec<&Resolver> {
    let is_valid = |it: &&Resolver| it.entry.is_ok() && it.metadata.deletion_timestamp.is_none();
    let mut valid: Vec<_> = resolvers.values().map(Arc::as_ref).filter(is_valid).collect();
    valid.sort_by_key(|it| (&it.metadata.creation_timestamp, &it.metadata.name));
    valid
}

pub(crate) fn past_limit(resolvers: &ObjectMap<Resolver>) -> BTreeSet<&str> {
    by_age(resolvers).into_iter().skip(MAX_RESOLVERS).filter_map(|it| it.metadata.name.as_deref()).collect()
}

/// The resolver's desired condition, or `None` if it is already up to date.
pub(crate) fn new_condition(
    resolver: &Resolver,
    past_limit: &BTreeSet<&str>,
    sets: &BTreeSet<String>,
    now: Timestamp,
) -> Option<Condition> {
    let (reason, message) = match resolver.entry.clone().map(|entry| entry.cluster_set.unwrap_or_default()) {
        Err(error) => (NOT_LEGAL, error.into()),
        Ok(_) if resolver.metadata.name.as_deref().is_some_and(|name| past_limit.contains(name)) => {
            (NOT_LEGAL, format!("only the oldest {MAX_RESOLVERS} resolvers are in effect; use the allowlist"))
        }
        Ok(set) if set == GLOBAL_SET || sets.contains(&set) => (AVAILABLE, String::new()),
        Ok(_) => (NO_SUCH_SET, format!("no Spoke is in this set; give one the label {CLUSTER_SET_LABEL}")),
    };
    let old = resolver.condition.as_ref();
    let new = condition(&resolver.metadata, CONDITION, (reason == AVAILABLE, reason, message), old, Time(now));
    (old != Some(&new)).then_some(new)
}

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;
    use serde_json::{Value, json};

    use super::*;

    fn resolver(set: Value, service: Value) -> GuardedResolver {
        let spec =
            json!({"managedClusterSelector": {"managedClusterSet": set}, "serviceSelector": {"serviceRef": service}});
        serde_json::from_value(json!({"metadata": {"name": "r", "generation": 3}, "spec": spec})).unwrap()
    }

    fn condition(resolver: &GuardedResolver) -> Option<Condition> {
        new_condition(&Resolver::read(resolver), &BTreeSet::new(), &["prod".into()].into(), Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn the_condition_reports_an_invalid_spec_or_a_missing_cluster_set() {
        let web = json!({"namespace": "apps", "name": "web"});
        let api_server = json!({"namespace": "default", "name": "kubernetes"});
        let bare = serde_json::from_value(json!({"metadata": {"name": "r"}})).unwrap();
        for (resolver, status, reason) in [
            (resolver(json!({"name": "prod"}), web.clone()), "True", AVAILABLE),
            (resolver(json!({"name": "global"}), web.clone()), "True", AVAILABLE),
            (resolver(json!({"name": "test"}), web.clone()), "False", NO_SUCH_SET),
            (resolver(Value::Null, web), "False", NOT_LEGAL),
            (resolver(json!({"name": "prod"}), Value::Null), "False", NOT_LEGAL),
            (resolver(json!({"name": "prod"}), json!({"namespace": "a/b", "name": "web"})), "False", NOT_LEGAL),
            (resolver(json!({"name": "prod"}), api_server), "False", NOT_LEGAL),
            (bare, "False", NOT_LEGAL),
        ] {
            let condition = condition(&resolver).unwrap();
            assert_eq!((condition.status.as_str(), condition.reason.as_str()), (status, reason), "{resolver:?}");
        }
    }

    #[test]
    fn an_up_to_date_condition_is_not_rewritten() {
        let mut resolver = resolver(json!({"name": "prod"}), json!({"namespace": "apps", "name": "web"}));
        let conditions = vec![condition(&resolver).unwrap()];
        resolver.0.as_mut().unwrap().status = Some(ResolverStatus { conditions });
        assert_eq!(condition(&resolver), None);
    }

    #[test]
    fn the_newest_resolvers_are_the_ones_past_the_limit() {
        let created = |age: i64| {
            let mut read = Resolver::read(&resolver(json!({"name": "prod"}), json!({"namespace": "a", "name": "b"})));
            read.metadata.creation_timestamp = Some(Time(Timestamp::from_second(10_000 - age).unwrap()));
            read.metadata.name = Some(format!("r{age}"));
            (format!("r{age}"), Arc::new(read))
        };
        let resolvers: ObjectMap<Resolver> = (0..=MAX_RESOLVERS as i64).map(created).collect();
        let past_limit = past_limit(&resolvers);
        assert_eq!(past_limit, ["r0"].into());
        let reason = |name| {
            let resolver = resolvers.get(name).unwrap();
            new_condition(resolver, &past_limit, &["prod".into()].into(), Timestamp::now()).unwrap().reason
        };
        assert_eq!(["r0", "r1"].map(reason), [NOT_LEGAL, AVAILABLE]);
    }

    #[test]
    fn the_chart_holds_the_generated_crd() {
        let path =
            concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/spokegate-hub/crds/managedproxyserviceresolvers.yaml");
        let generated = serde_saphyr::to_string(&ManagedProxyServiceResolver::crd()).unwrap();
        if std::env::var_os("UPDATE_CRDS").is_some() {
            std::fs::write(path, &generated).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == generated, "run this test with UPDATE_CRDS=1");
    }
}
