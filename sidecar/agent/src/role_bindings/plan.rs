//! Which bindings a policy's role asks for, and which of them the agent's values allow.

use std::collections::BTreeSet;

use spokegate_api::settings::AgentSettings;
use spokegate_control::roles::PolicyRole;
use spokegate_storage::role_report::{RoleProblem, RoleReason};
use spokegate_types::{
    access,
    config::matches_pattern,
    names::{is_label, is_subdomain},
};

use super::store::Binding;

#[derive(Debug, thiserror::Error)]
enum NotAllowed {
    #[error("the name of the policy or of a namespace is not valid")]
    InvalidName,
    #[error("the role needs exactly one of namespaces and clusterWide")]
    Scope,
    #[error("the agent's access.clusterRoles lacks {0}")]
    Role(String),
    #[error("the agent's access.clusterWideRoles lacks {0}")]
    ClusterWideRole(String),
    #[error("the agent's access.namespaces lacks {0}")]
    Namespace(String),
    #[error("{0} is the agent's own namespace, which is never allowed")]
    OwnNamespace(String),
    #[error("the agent's identity.prefix makes the policy's group a reserved name")]
    ReservedGroup,
    #[error("the agent's identity.deniedGroups has the policy's group")]
    DeniedGroup,
    #[error("the agent's identity.impersonateOnly.groups lacks {0}")]
    DroppedGroup(String),
}

impl From<NotAllowed> for RoleProblem {
    fn from(cause: NotAllowed) -> Self {
        Self::new(RoleReason::NotAllowed, &cause.to_string())
    }
}

/// For each place that the role names, its binding or why there is none. It is never empty.
pub(super) fn plan(
    settings: &AgentSettings,
    policy: &str,
    PolicyRole { id, role }: &PolicyRole,
    existing_namespaces: &BTreeSet<String>,
) -> Vec<Result<Binding, RoleProblem>> {
    let (allowed, name) = (&settings.access, &role.cluster_role);
    let group = match (role.cluster_wide, role.namespaces.is_empty()) {
        (true, false) | (false, true) => Err(NotAllowed::Scope),
        (true, _) if !allowed.cluster_wide_roles.contains(name) => Err(NotAllowed::ClusterWideRole(name.clone())),
        (false, _) if !allowed.cluster_roles.contains(name) => Err(NotAllowed::Role(name.clone())),
        _ => mapped_group(settings, policy),
    };
    let binding = match group {
        Ok(group) => {
            Binding { policy: policy.into(), namespace: None, id: id.clone(), cluster_role: name.clone(), group }
        }
        Err(cause) => return vec![Err(cause.into())],
    };
    if role.cluster_wide {
        return vec![Ok(binding)];
    }
    let in_namespace = |namespace: &String| {
        check_namespace(settings, namespace)?;
        if !existing_namespaces.contains(namespace) {
            return Err(RoleProblem::new(
                RoleReason::NoNamespace,
                &format!("the namespace {namespace} does not exist"),
            ));
        }
        Ok(Binding { namespace: Some(namespace.clone()), ..binding.clone() })
    };
    BTreeSet::from_iter(&role.namespaces).into_iter().map(in_namespace).collect()
}

fn check_namespace(settings: &AgentSettings, namespace: &str) -> Result<(), NotAllowed> {
    match namespace {
        _ if !is_label(namespace) => Err(NotAllowed::InvalidName),
        // `edit` there reads the agent's key, and gets tokens of the impersonator.
        _ if namespace == settings.namespace => Err(NotAllowed::OwnNamespace(namespace.into())),
        _ if !settings.access.lists_namespace(namespace) => Err(NotAllowed::Namespace(namespace.into())),
        _ => Ok(()),
    }
}

/// The name under which the filter gives the policy's group, if it does.
fn mapped_group(AgentSettings { identity, .. }: &AgentSettings, policy: &str) -> Result<String, NotAllowed> {
    if !is_subdomain(policy) {
        return Err(NotAllowed::InvalidName);
    }
    let group = access::group(policy);
    if identity.denied_groups.iter().any(|pattern| matches_pattern(pattern, &group)) {
        return Err(NotAllowed::DeniedGroup);
    }
    let (group, only) = (identity.rename(group).map_err(|_| NotAllowed::ReservedGroup)?, &identity.impersonate_only);
    if !only.groups.is_empty() && !only.groups.contains(&group) {
        return Err(NotAllowed::DroppedGroup(group));
    }
    Ok(group)
}
