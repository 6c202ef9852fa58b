//! What the caller may do at the far end: a verb on a resource, or a call to a Service.

use std::str::FromStr;

use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use spokegate_types::names::is_label;

use super::{
    identity::Identity,
    probe::{Answer, Probe},
    report::{Cause, Fault},
};

const AUTHORIZATION: &str = "authorization.k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io";

/// One thing that RBAC can allow, in the words of a SelfSubjectAccessReview.
#[derive(Default, Serialize)]
pub(super) struct Right {
    pub verb: String,
    group: String,
    resource: String,
    subresource: String,
    /// Empty for the whole cluster.
    namespace: String,
    name: String,
}

impl Right {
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

    fn words(&self) -> String {
        let place =
            if self.namespace.is_empty() { "all namespaces".into() } else { format!("namespace {}", self.namespace) };
        format!("{} {} in {place}", self.verb, format!("{} {}", self.path(), self.name).trim_end())
    }

    pub async fn check(&self, probe: &Probe, caller: &Identity) -> Result<String, Fault> {
        let answer =
            probe.review(AUTHORIZATION, "SelfSubjectAccessReview", Some(json!({"resourceAttributes": self}))).await?;
        match answer.body["status"]["allowed"].as_bool() {
            Some(true) => Ok(format!("you may {}", self.words())),
            Some(false) => Err(self.missing(caller)),
            None => Err(Cause::Refused.fault(answer.message(), "ask the cluster's admin what you may do")),
        }
    }

    fn missing(&self, caller: &Identity) -> Fault {
        let message = format!("the cluster's RBAC does not let {:?} {}", caller.username, self.words());
        let fault = Cause::CallerRbac.fault(message, "have an admin of the managed cluster apply this there");
        Fault { manifest: Some(self.manifest(&caller.username)), ..fault }
    }

    /// A role with just this right, and its binding.
    fn manifest(&self, user: &str) -> String {
        // A user's name may hold what no object's name can.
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

/// `namespace/[scheme:]name[:port][/path]`.
#[derive(Clone)]
pub(super) struct ServiceCall {
    namespace: String,
    spelling: String,
    path: String,
}

impl FromStr for ServiceCall {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.splitn(3, '/').map(String::from);
        let [namespace, spelling, path] = std::array::from_fn(|_| parts.next().unwrap_or_default());
        let call = Self { namespace, spelling, path };
        let valid = is_label(&call.namespace) && is_label(call.name()) && call.url().parse::<http::Uri>().is_ok();
        valid
            .then_some(call)
            .ok_or("write namespace/[scheme:]name[:port][/path], as in monitoring/http:prometheus:9090")
    }
}

impl ServiceCall {
    fn name(&self) -> &str {
        let mut parts = self.spelling.split(':');
        parts.find(|part| !matches!(*part, "" | "http" | "https")).unwrap_or_default()
    }

    fn url(&self) -> String {
        format!("/api/v1/namespaces/{}/services/{}/proxy-service/{}", self.namespace, self.spelling, self.path)
    }

    pub async fn check(&self, probe: &Probe, caller: &Identity) -> Result<String, Fault> {
        let answer = probe.get(&self.url()).await?;
        match answer.refusal() {
            None => Ok(format!("the Service {}/{} answers {}", self.namespace, self.name(), answer.code)),
            Some(why) => Err(self.fault(&answer, why, caller)),
        }
    }

    fn fault(&self, answer: &Answer, why: &str, caller: &Identity) -> Fault {
        let (namespace, name) = (&self.namespace, self.name());
        match answer.code {
            403 if why.contains("services/proxy") => {
                Right { name: name.into(), ..Right::new("get", "services/proxy", namespace) }.missing(caller)
            }
            403 if why.contains("not exposed") || why.contains("no Service is exposed") => Cause::ServiceNotExposed
                .fault(
                    why,
                    format!(
                        "the entry `- {{namespace: {namespace}, service: {name}}}` exposes it; if it has one, \
                     check its port and protocol (the scheme is https unless you give one), and \
                     `kubectl get events --field-selector reason=BadEntry` in the hub's namespace"
                    ),
                ),
            403 => Cause::ServiceRefused.fault(why, "the managed cluster's owner decides that, in the agent's values"),
            503 if why.contains("RBAC") => Cause::AgentRbac.fault(why, super::cluster::MEND_AGENT),
            503 => Cause::ServiceUnreachable
                .fault(why, "check its pods and its scheme, which is https unless you give one"),
            _ => Cause::Refused.fault(why, "do as the message says"),
        }
    }
}
