//! Checks the caller's access on the managed cluster: a verb on a resource, or a request to a Service.

use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    cluster,
    finding::{Cause, Finding},
    gateway_state,
    probe::{Probe, Response},
    report::UserInfo,
};
use crate::service_url::ServiceUrl;

const AUTHORIZATION: &str = "authorization.k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io";

/// The `resourceAttributes` of a SelfSubjectAccessReview.
#[derive(Default, Serialize)]
pub(super) struct ResourceAttributes {
    pub verb: String,
    group: String,
    resource: String,
    subresource: String,
    /// Empty for the whole cluster.
    namespace: String,
    name: String,
}

impl ResourceAttributes {
    /// `resource` is `plural[.group][/subresource]`, as for `kubectl create role`.
    pub fn new(verb: &str, resource: &str, namespace: &str) -> Self {
        let resource = resource.to_lowercase();
        let (resource, subresource) = resource.split_once('/').unwrap_or((&resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let [group, resource, subresource, namespace] = [group, resource, subresource, namespace].map(String::from);
        Self { verb: verb.to_lowercase(), group, resource, subresource, namespace, name: String::new() }
    }

    fn path(&self) -> String {
        format!("{}/{}", self.resource, self.subresource).trim_end_matches('/').into()
    }

    fn describe(&self) -> String {
        let scope =
            if self.namespace.is_empty() { "all namespaces".into() } else { format!("namespace {}", self.namespace) };
        format!("{} {} in {scope}", self.verb, format!("{} {}", self.path(), self.name).trim_end())
    }

    pub async fn check(&self, probe: &Probe, caller: &UserInfo) -> Result<String, Finding> {
        let spec = json!({"resourceAttributes": self});
        let response = probe.create_review(AUTHORIZATION, "SelfSubjectAccessReview", Some(spec)).await?;
        match response.body["status"]["allowed"].as_bool() {
            Some(true) => Ok(format!("you may {}", self.describe())),
            Some(false) => Err(self.denied(caller)),
            None => Err(Cause::Refused.finding(response.message(), "ask the cluster's admin what you may do")),
        }
    }

    fn denied(&self, caller: &UserInfo) -> Finding {
        let message = format!("the cluster's RBAC does not let {:?} {}", caller.username, self.describe());
        let finding = Cause::CallerRbac.for_cluster_admin(message, "apply this there");
        Finding { manifest: Some(self.manifest(&caller.username)), ..finding }
    }

    /// A role with only this permission, and its binding.
    fn manifest(&self, user: &str) -> String {
        // Hashed, since a username may contain characters that are invalid in an object name.
        let digest = hex::encode(&Sha256::digest(json!([user, self]).to_string())[..4]);
        let mut metadata = json!({"name": format!("spokegate-granted-{digest}")});
        let mut rule = json!({"apiGroups": [self.group], "resources": [self.path()], "verbs": [self.verb]});
        if !self.name.is_empty() {
            rule["resourceNames"] = json!([self.name]);
        }
        let kind = if self.namespace.is_empty() { "ClusterRole" } else { "Role" };
        if !self.namespace.is_empty() {
            metadata["namespace"] = json!(self.namespace);
        }
        let role = json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": metadata, "rules": [rule]});
        let binding = json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": metadata["name"]},
            "subjects": [{"apiGroup": RBAC, "kind": "User", "name": user}],
        });
        [role, binding].map(|object: Value| serde_saphyr::to_string(&object).unwrap_or_default()).join("---\n")
    }
}

pub(super) struct ServiceCall<'a>(pub &'a ServiceUrl);

impl ServiceCall<'_> {
    pub async fn check(&self, probe: &Probe, caller: &UserInfo) -> Result<String, Finding> {
        let response = probe.get(&(self.0.prefix() + &self.0.path)).await?;
        match response.gateway_error() {
            None => Ok(format!("the Service {}/{} answers {}", self.0.namespace, self.0.name(), response.code)),
            Some(reason) => {
                Err(gateway_state::finding(&response).unwrap_or_else(|| self.finding(&response, &reason, caller)))
            }
        }
    }

    fn finding(&self, response: &Response, reason: &str, caller: &UserInfo) -> Finding {
        let (namespace, name) = (&self.0.namespace, self.0.name());
        match response.code {
            403 if reason.contains("services/proxy") => {
                ResourceAttributes { name: name.into(), ..ResourceAttributes::new("get", "services/proxy", namespace) }
                    .denied(caller)
            }
            403 if reason.contains("not exposed") || reason.contains("no Service is exposed") => {
                let fix = format!(
                    "expose it with the entry `- {{namespace: {namespace}, service: {name}}}`; if it has one, \
                     check its port and protocol (the scheme is https unless you give one), and \
                     `kubectl get events --field-selector reason=BadEntry` in the hub's namespace"
                );
                Cause::ServiceNotExposed.for_hub_admin(reason, fix)
            }
            403 => Cause::ServiceRefused.for_cluster_admin(reason, "allow that in the agent's values"),
            503 if cluster::is_about_agent_token(reason) => cluster::agent_rbac(reason),
            503 => Cause::ServiceUnreachable.finding(
                reason,
                "check the scheme, which is https unless you give one, and then ask the Service's owner about its pods",
            ),
            _ => cluster::refused(reason),
        }
    }
}
