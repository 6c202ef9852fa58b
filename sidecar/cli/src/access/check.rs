//! `access check`: the gateway's own account of one decision.

use anyhow::Result;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use spokegate_types::{access_check::AccessCheck, names::ClusterName};

use super::wait::MAX_ANSWER_BYTES;
use crate::{fleet_api::FleetApi, terminal::sanitize};

#[derive(clap::Args)]
#[group(id = "CheckArgs")]
pub struct Args {
    /// The name on the hub
    user: String,
    /// The name of its Spoke
    cluster: ClusterName,
    /// One of the user's groups, which only their credential tells the hub; may be repeated
    #[arg(long = "group", value_name = "GROUP")]
    groups: Vec<String>,
}

pub async fn ask(api: &FleetApi, Args { user, cluster, groups }: &Args) -> Result<AccessCheck> {
    let groups = groups.iter().map(|group| ("group", group.as_str()));
    let pairs = [("user", user.as_str()), ("cluster", cluster.as_str())].into_iter().chain(groups);
    let query: Vec<_> =
        pairs.map(|(key, value)| format!("{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))).collect();
    api.get(&format!("access/check?{}", query.join("&")), MAX_ANSWER_BYTES).await
}

pub fn describe(check: &AccessCheck) -> String {
    let (user, cluster) = (&check.user, &check.cluster);
    let granted: Vec<&str> = check.policies.iter().filter(|it| it.granted).map(|it| it.name.as_str()).collect();
    let summary = match (check.locks.is_empty(), granted.is_empty()) {
        (false, _) => format!("{user} is locked out of {cluster}."),
        (true, false) => format!("{user} has {} on {cluster}.", granted.join(", ")),
        (true, true) => format!("{user} has no policy on {cluster}, and so only what its own RBAC gives that name."),
    };
    let locks = check.locks.iter().map(|lock| match lock.message.as_str() {
        "" => format!("  locked   {}", lock.name),
        message => format!("  locked   {}: {message:?}", lock.name),
    });
    let policies = check.policies.iter().map(|policy| {
        format!("  {:<7}  {}: {}", if policy.granted { "granted" } else { "no" }, policy.name, policy.reason)
    });
    std::iter::once(summary).chain(locks).chain(policies).map(|line| sanitize(&line) + "\n").collect()
}
