//! What a request depends on in its AccessPolicy.

use std::time::Duration;

use kube::ResourceExt;
use spokegate_api::access::{AccessPolicy, Role, parse_duration};
use spokegate_types::access::{PolicyRule, Subjects};

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub binding: Option<String>,
    /// Every generation from this one on is known to have had this binding.
    pub binding_since: i64,
    /// In words.
    pub role: Option<String>,
    /// An invalid policy grants nothing.
    pub rule: Option<PolicyRule>,
    /// `None` unless it is valid, and takes requests.
    pub terms: Option<Terms>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub max_duration: Duration,
    pub approvals: u8,
    pub approvers: Subjects,
}

impl From<&AccessPolicy> for Policy {
    fn from(policy: &AccessPolicy) -> Self {
        let (uid, generation) = (policy.uid().unwrap_or_default(), policy.metadata.generation.unwrap_or_default());
        let rule = policy.rule().ok();
        let terms = policy.spec.request.as_ref().filter(|_| rule.is_some()).and_then(|terms| {
            let max_duration = parse_duration(&terms.max_duration).ok()?;
            Some(Terms { max_duration, approvals: terms.approvals, approvers: (&terms.approvers).into() })
        });
        Self {
            name: policy.name_any(),
            binding: policy.spec.role.as_ref().map(|role| role.binding_id(&uid).0),
            binding_since: generation,
            role: policy.spec.role.as_ref().map(describe),
            uid,
            generation,
            rule,
            terms,
        }
    }
}

fn describe(role: &Role) -> String {
    match role.cluster_wide {
        true => format!("{}, cluster-wide", role.cluster_role),
        false => format!("{} in {}", role.cluster_role, role.namespaces.join(", ")),
    }
}
