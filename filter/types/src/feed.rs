//! The feed: each Envoy worker of the hub long-polls its sidecar for what has changed in the fleet.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    access::{Rule, RuleKey},
    config::{ExposedService, SpokeRoute},
    names::ClusterName,
};

/// `GET /<cursor>` returns the [`FeedUpdate`] that follows that cursor. A new worker asks with this one.
pub const INITIAL_CURSOR: &str = "start";
/// The sidecar answers within this time, even if nothing has changed.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// A worker that has not caught up for this long refuses every request.
pub const MAX_SILENCE: Duration = Duration::from_secs(10);
/// How a [`FeedUpdate::refusal`] begins if the records of more requests cannot be kept.
pub const SPOOL_REFUSAL: &str = "its audit spool";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FeedUpdate {
    pub cursor: String,
    /// This is the first page of a snapshot, which replaces all that the worker holds.
    #[serde(default)]
    pub reset: bool,
    /// More pages follow before the worker has caught up. It applies them together with the last, since a selector
    /// and the labels that it needs may be on different pages.
    #[serde(default)]
    pub partial: bool,
    /// `None` removes a Spoke.
    #[serde(default)]
    pub spokes: BTreeMap<ClusterName, Option<SpokeRoute>>,
    /// `None` removes a policy, a request or a Lock.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<(RuleKey, Option<Rule>)>,
    /// The whole allowlist, if it has changed.
    pub services: Option<Vec<ExposedService>>,
    /// Why this replica must serve nobody.
    pub refusal: Option<String>,
    /// Random, and new with each snapshot. The module has no other source for the secrets of its tickets.
    pub seed: Option<String>,
}
