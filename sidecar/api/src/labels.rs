//! Which labels of a Spoke are copied to the objects that are made from it.

use std::collections::BTreeMap;

/// Begins the key of each label that the managed cluster itself can write.
pub const REPORTED_PREFIX: &str = "reported.spokegate.io/";
/// Followed by a name, puts a Spoke in that cluster set, besides its exclusive one.
pub const SET_MEMBER_PREFIX: &str = "reported.spokegate.io/clusterset.";
/// Marks an object that the integrations pod keeps for the Spoke of this name.
pub const SPOKE_LABEL: &str = "spokegate.io/published-for";

/// These say which tool owns an object, and that tool would prune a copy that had them.
const OWNERSHIP: [&str; 8] = [
    SPOKE_LABEL,
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "applyset.kubernetes.io/part-of",
    "argocd.argoproj.io/instance",
    "argocd.argoproj.io/secret-type",
    "spokegate.io/managed-by",
    "x-k8s.io/cluster-manager",
];

/// Others select clusters by the copy, so a reported label is in it only if `allowed_reported` has its key.
pub fn to_copy(labels: &BTreeMap<String, String>, allowed_reported: &[String]) -> BTreeMap<String, String> {
    let is_copied = |key: &String| match key.starts_with(REPORTED_PREFIX) {
        true => allowed_reported.contains(key),
        false => !OWNERSHIP.contains(&key.as_str()),
    };
    labels.iter().filter(|(key, _)| is_copied(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
}
