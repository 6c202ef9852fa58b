//! Finds `cluster-admin` subjects that a hub user or group of the same name would be mapped to.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::rbac::v1::Subject;
use serde::Deserialize;
use serde_json::Value;
use spokegate_types::config::Mapping;

use super::{
    finding::{Cause, Finding},
    probe::Probe,
    report::Report,
};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const AGENT_CONFIGS: &str = "/api/v1/configmaps?fieldSelector=metadata.name%3Dspokegate-agent&";
const AUTHENTICATED: &str = "system:authenticated";

/// Lists bindings as the caller. Only warns, since such a binding may be intentional.
pub(super) async fn check(probe: &Probe, report: &mut Report) -> Result<(), Finding> {
    let (mut bindings, mut is_complete) = (Vec::new(), true);
    for resource in ["clusterrolebindings", "rolebindings"] {
        match probe.list(&format!("{RBAC}/{resource}?"), |b| b["roleRef"]["name"] == "cluster-admin").await? {
            Ok(listed) => bindings.extend(listed.into_iter().filter(|b| b["roleRef"]["kind"] == "ClusterRole")),
            Err(response) => {
                let reason = if response.code == 403 { "you may not list them".into() } else { response.message() };
                let message = format!("its {resource} to cluster-admin were not checked: {reason}");
                let fix = format!("ask someone who may list {resource} in all of the cluster to run this");
                report.warn(Cause::AdminsUnchecked.finding(message, fix));
                is_complete = false;
            }
        }
    }
    let mapping = if bindings.is_empty() { None } else { agent_mapping(probe).await? };
    let caveat = if mapping.is_some() { "" } else { " (by the default values, as you cannot read its agent's)" };
    let exposed = exposed(&bindings, &mapping.unwrap_or_default());
    if exposed.is_empty() && is_complete {
        report.pass("admins", "no hub name maps unchanged to a subject that is bound to cluster-admin");
    }
    for ((kind, name), bindings) in exposed {
        let bindings = Vec::from_iter(bindings).join(", ");
        let message = format!("a hub {kind} named {name:?} is cluster-admin there, through {bindings}{caveat}");
        let fix = match name.as_str() {
            AUTHENTICATED => "delete that binding: every hub user is in this group",
            _ => "add the name to the agent's identity.reservedPrefixes, or set identity.prefix, unless that is meant",
        };
        report.warn(Cause::UnprefixedAdmin.for_cluster_admin(message, fix));
    }
    Ok(())
}

/// The bindings of each such subject, by its kind and name.
fn exposed(bindings: &[Value], mapping: &Mapping) -> BTreeMap<(String, String), BTreeSet<String>> {
    let mut exposed = BTreeMap::<_, BTreeSet<_>>::new();
    for binding in bindings {
        let name = binding["metadata"]["name"].as_str().unwrap_or_default();
        let title = match binding["metadata"]["namespace"].as_str() {
            Some(namespace) => format!("the RoleBinding {namespace}/{name}"),
            None => format!("the ClusterRoleBinding {name}"),
        };
        let subjects = Vec::<Subject>::deserialize(&binding["subjects"]).unwrap_or_default();
        for subject in subjects.into_iter().filter(|subject| maps_to_itself(subject, mapping)) {
            exposed.entry((subject.kind.to_lowercase(), subject.name)).or_default().insert(title.clone());
        }
    }
    exposed
}

fn maps_to_itself(Subject { kind, name, .. }: &Subject, mapping: &Mapping) -> bool {
    let allowlist = match kind.as_str() {
        "Group" if name == AUTHENTICATED => return true,
        "Group" => &mapping.impersonate_only.groups,
        "User" => &mapping.impersonate_only.users,
        _ => return false,
    };
    // A subject with this prefix is deliberately a hub identity.
    !name.starts_with("cluster:hub:")
        && (allowlist.is_empty() || allowlist.contains(name))
        && mapping.rename(name.clone()).is_ok_and(|mapped| mapped == *name)
}

/// The agent's identity mapping, if the caller can read it and exactly one ConfigMap matches the cluster.
async fn agent_mapping(probe: &Probe) -> Result<Option<Mapping>, Finding> {
    let config_maps = probe.list(AGENT_CONFIGS, |_| true).await?.unwrap_or_default();
    let texts = config_maps.iter().filter_map(|config_map| config_map["data"]["config.yaml"].as_str());
    let mut settings: Vec<Value> = texts.flat_map(serde_saphyr::from_str).collect();
    settings.retain(|settings| settings["clusterName"] == probe.cluster.as_str());
    let [settings] = settings.as_slice() else { return Ok(None) };
    // Other agent versions may have additional keys.
    let known = ["prefix", "reservedPrefixes", "impersonateOnly"].into_iter();
    let identity: Value = known.filter_map(|key| Some((key, settings["identity"].get(key)?.clone()))).collect();
    Ok(Mapping::deserialize(identity).ok())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sha2::{Digest, Sha256};

    use super::*;

    /// Checks seeded bindings: a subject is listed if the hub can impersonate exactly that name.
    #[test]
    fn subject_is_listed_if_identity_mapping_leaves_it_unchanged() {
        let names = [
            ("ops", true),
            ("clusterAdmins", true),
            ("clusterAdmin", false),
            ("system:masters", false),
            ("kubeadm:cluster-admins", false),
            ("cluster:hub:system:masters", false),
        ];
        let mut listed = 0;
        for seed in 0..=u8::MAX {
            let [name, kind, prefix] = std::array::from_fn(|index| usize::from(Sha256::digest([seed])[index]));
            let ((name, is_unreserved), prefix) = (names[name % names.len()], ["", "", "hub:"][prefix % 3]);
            let kind = ["User", "Group", "ServiceAccount"][kind % 3];
            let binding = json!({"metadata": {"name": "admins"}, "subjects": [{"kind": kind, "name": name}]});
            let found = exposed(&[binding], &Mapping { prefix: prefix.into(), ..Mapping::default() }).len();
            let expected = is_unreserved && prefix.is_empty() && kind != "ServiceAccount";
            assert_eq!(found, usize::from(expected), "{kind} {name} with the prefix {prefix:?}");
            listed += found;
        }
        assert!(listed > 10, "{listed}");
    }

    #[test]
    fn system_authenticated_binding_is_listed_despite_prefix() {
        let binding = json!({"metadata": {"name": "all"}, "subjects": [{"kind": "Group", "name": AUTHENTICATED}]});
        assert_eq!(exposed(&[binding], &Mapping { prefix: "hub:".into(), ..Mapping::default() }).len(), 1);
    }
}
