//! The agent chart's ServiceAccounts, roles and bindings.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::release::{IDENTITY_SECRET, IMPERSONATOR, JOIN_SECRET, NAME, Release, object, unique};

const RBAC: &str = "rbac.authorization.k8s.io";
const RBAC_V1: &str = "rbac.authorization.k8s.io/v1";
const READ: &[&str] = &["get", "list", "watch"];
const IMPERSONATE: &[&str] = &["impersonate"];

pub fn objects(release: &Release) -> Vec<Value> {
    let (agent, namespace) = (release.agent, release.namespace);
    let for_callers = agent.enable_impersonation.then_some(IMPERSONATOR);
    let accounts = unique(for_callers.into_iter().chain(agent.token_accounts()));
    let is_created = |name: &&&str| **name == IMPERSONATOR || agent.services.create_service_accounts != Some(false);
    let account =
        |name: &&str| release.own("v1", "ServiceAccount", name, json!({"automountServiceAccountToken": false}));

    let mut objects = vec![release.own("v1", "ServiceAccount", NAME, json!({}))];
    objects.extend(accounts.iter().filter(is_created).map(account));
    objects.extend(role(release, None, &format!("{NAME}:{namespace}"), NAME, cluster_rules(release)));
    objects.extend(role(release, Some(namespace), NAME, NAME, namespace_rules(release, &accounts)));
    if agent.enable_service_proxy {
        objects.extend(ca_source_roles(release));
    }
    if agent.enable_impersonation {
        objects.extend(impersonation_roles(release));
    }
    objects.extend(access_roles(release));
    objects.extend(user_bindings(release));
    objects
}

fn cluster_rules(Release { agent, .. }: &Release) -> Vec<Value> {
    let mut rules = vec![
        named_rule("namespaces", &["kube-system"], &["get"]),
        json!({"nonResourceURLs": ["/openid/v1/jwks"], "verbs": ["get"]}),
        rule("authorization.k8s.io", "subjectaccessreviews", &["create"]),
    ];
    if agent.enable_service_proxy || agent.pass_through.allows_any() {
        rules.push(rule("authentication.k8s.io", "tokenreviews", &["create"]));
    }
    if agent.enable_service_proxy {
        rules.extend([rule("", "services", READ), rule("discovery.k8s.io", "endpointslices", READ)]);
    }
    rules
}

fn namespace_rules(release: &Release, accounts: &[&str]) -> Vec<Value> {
    let mut rules = vec![
        rule("", "secrets", &["create"]),
        named_rule("secrets", &[IDENTITY_SECRET], &["get", "list", "watch", "update", "patch"]),
        named_rule("secrets", &[JOIN_SECRET], READ),
        json!({"apiGroups": ["", "events.k8s.io"], "resources": ["events"], "verbs": ["create", "patch"]}),
    ];
    if release.agent.enable_service_proxy {
        rules.push(rule("", "configmaps", READ));
    }
    rules.push(named_rule("serviceaccounts/token", &[NAME], &["create"]));
    if !accounts.is_empty() {
        rules.push(named_rule("serviceaccounts/token", accounts, &["create"]));
        rules.push(named_rule("serviceaccounts", accounts, READ));
    }
    rules
}

fn ca_source_roles(release: &Release) -> Vec<Value> {
    let mut rules = BTreeMap::<&str, Vec<Value>>::new();
    for source in &release.agent.services.extra_cas {
        let rule = named_rule(&format!("{}s", source.kind.to_lowercase()), &[source.name.as_str()], READ);
        rules.entry(source.namespace.as_deref().unwrap_or(release.namespace)).or_default().push(rule);
    }
    let name = format!("{NAME}:{}:ca-sources", release.namespace);
    rules
        .into_iter()
        .flat_map(|(namespace, rules)| role(release, Some(namespace), &name, NAME, unique(rules)))
        .collect()
}

fn impersonation_roles(release: &Release) -> Vec<Value> {
    let only = &release.agent.identity.impersonate_only;
    let (mut people, mut accounts) = (Vec::new(), BTreeMap::<&str, Vec<&str>>::new());
    for user in &only.users {
        match user.split(':').collect::<Vec<_>>()[..] {
            ["system", "serviceaccount", namespace, name] if !namespace.is_empty() && !name.is_empty() => {
                accounts.entry(namespace).or_default().push(name);
            }
            _ => people.push(user.as_str()),
        }
    }
    people.push("spokegate:probe");
    let users = match only.users.is_empty() {
        true => json!({"apiGroups": [""], "resources": ["users", "serviceaccounts"], "verbs": IMPERSONATE}),
        false => named_rule("users", &people, IMPERSONATE),
    };
    let allowed_groups = unique(only.groups.iter().map(String::as_str).chain(["system:authenticated"]));
    let groups = match only.groups.is_empty() {
        true => rule("", "groups", IMPERSONATE),
        false => named_rule("groups", &allowed_groups, IMPERSONATE),
    };
    let name = format!("{IMPERSONATOR}:{}", release.namespace);
    let rules = vec![users, groups, rule("authentication.k8s.io", "*", IMPERSONATE)];
    let mut objects = Vec::from(role(release, None, &name, IMPERSONATOR, rules));
    for (namespace, names) in accounts {
        let rules = vec![named_rule("serviceaccounts", &names, IMPERSONATE)];
        objects.extend(role(release, Some(namespace), &name, IMPERSONATOR, rules));
    }
    objects
}

fn access_roles(release: &Release) -> Vec<Value> {
    let access = &release.agent.access;
    let for_kind = |kind: &str, roles: &[String], more: Option<Value>| {
        let name = format!("{NAME}:{}:{kind}", release.namespace);
        let on_roles = |names: &[String], verb: &str| json!({"apiGroups": [RBAC], "resources": ["clusterroles"], "resourceNames": names, "verbs": [verb]});
        let manage = rule(RBAC, &kind.replace('-', ""), &["get", "list", "watch", "create", "delete"]);
        let rules = [manage, on_roles(roles, "bind"), on_roles(std::slice::from_ref(&name), "get")];
        role(release, None, &name, NAME, rules.into_iter().chain(more).collect())
    };
    let mut objects = Vec::new();
    if access.allows_role_bindings() {
        let namespaces = rule("", "namespaces", &["list", "watch"]);
        objects.extend(for_kind("role-bindings", &access.cluster_roles, Some(namespaces)));
    }
    if !access.cluster_wide_roles.is_empty() {
        objects.extend(for_kind("cluster-role-bindings", &access.cluster_wide_roles, None));
    }
    objects
}

fn user_bindings(release: &Release) -> Vec<Value> {
    let mut subjects = BTreeMap::<_, Vec<Value>>::new();
    for each in &release.agent.bindings {
        let list = subjects.entry((each.namespace.as_deref(), each.cluster_role.as_str())).or_default();
        for (kind, names) in [("Group", &each.groups), ("User", &each.users)] {
            list.extend(names.iter().map(|name| json!({"apiGroup": RBAC, "kind": kind, "name": name})));
        }
    }
    let bind = |((namespace, role), subjects): ((Option<&str>, &str), Vec<Value>)| {
        let name = format!("spokegate-users:{}:{role}", release.namespace);
        binding(namespace, &name, "ClusterRole", role, unique(subjects))
    };
    subjects.into_iter().map(bind).collect()
}

fn rule(group: &str, resource: &str, verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
}

fn named_rule(resource: &str, names: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [""], "resources": [resource], "resourceNames": names, "verbs": verbs})
}

/// A role, and its binding to a ServiceAccount of the release.
fn role(release: &Release, namespace: Option<&str>, name: &str, account: &str, rules: Vec<Value>) -> [Value; 2] {
    let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
    let subject = json!({"kind": "ServiceAccount", "name": account, "namespace": release.namespace});
    [
        object(RBAC_V1, kind, namespace, name, json!({"rules": rules})),
        binding(namespace, name, kind, name, vec![subject]),
    ]
}

fn binding(namespace: Option<&str>, name: &str, role_kind: &str, role: &str, subjects: Vec<Value>) -> Value {
    let kind = if namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" };
    let fields = json!({"roleRef": {"apiGroup": RBAC, "kind": role_kind, "name": role}, "subjects": subjects});
    object(RBAC_V1, kind, namespace, name, fields)
}
