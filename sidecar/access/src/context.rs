//! What the API and the reconciler share.

use std::{collections::BTreeSet, sync::Arc};

use spokegate_k8s::PodContext;
use spokegate_types::{access::Selector, names::ClusterName};

use crate::{error::ApiError, limits::CallLimiter, policies::Policies, state::Policy, store::Store};

/// The Spokes that a selector matches, once they have been listed.
pub type Clusters = Arc<dyn Fn(&Selector) -> Option<BTreeSet<ClusterName>> + Send + Sync>;
/// Whether some Lock that has not ended names this user, or one of these groups.
pub type Locked = Arc<dyn Fn(&str, &[String]) -> bool + Send + Sync>;

pub struct Context {
    pub pod: PodContext,
    pub policies: Policies,
    pub requests: Store,
    pub calls: CallLimiter,
    pub is_locked: Locked,
    clusters: Clusters,
}

impl Context {
    pub fn start(pod: &PodContext, clusters: Clusters, is_locked: Locked) -> Self {
        let (policies, requests) = (Policies::start(&pod.client), Store::start(&pod.client));
        Self { pod: pod.clone(), policies, requests, calls: CallLimiter::default(), is_locked, clusters }
    }

    pub fn clusters_of(&self, policy: Option<&Policy>) -> Result<BTreeSet<ClusterName>, ApiError> {
        let Some(rule) = policy.and_then(|policy| policy.rule.as_ref()) else { return Ok(BTreeSet::new()) };
        (self.clusters)(&rule.clusters).ok_or(ApiError::NotSynced("Spokes"))
    }
}
